// Assembles an element from its beats, lowest first.
module vta_gather #(
    parameter int Width    = 128,
    parameter int BeatBits = 64
) (
    input logic clk_i,

    input  logic                clear_i,
    input  logic [         7:0] fill_i,   // every byte of a cleared element
    input  logic                beat_i,
    input  logic [BeatBits-1:0] data_i,
    output logic [   Width-1:0] element_o
);
  if (Width > BeatBits) begin : gen_shift
    always_ff @(posedge clk_i) begin
      if (clear_i) element_o <= {(Width / 8) {fill_i}};
      else if (beat_i) element_o <= {data_i, element_o[Width-1:BeatBits]};
    end
  end else begin : gen_whole
    always_ff @(posedge clk_i) begin
      if (clear_i) element_o <= {(Width / 8) {fill_i}};
      else if (beat_i) element_o <= data_i;
    end
  end
endmodule
