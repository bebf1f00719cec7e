// A small memory that is read within the cycle: distributed RAM, zero at power-up.
module vta_lut_ram #(
    parameter int Width = 8,
    parameter int Aw    = 4
) (
    input logic clk_i,

    input logic             write_i,
    input logic [   Aw-1:0] write_index_i,
    input logic [Width-1:0] write_data_i,

    input  logic [   Aw-1:0] read_index_i,
    output logic [Width-1:0] read_data_o
);
  (* ram_style = "distributed" *) logic [Width-1:0] mem[1 << Aw];

  assign read_data_o = mem[read_index_i];

  always_ff @(posedge clk_i) begin
    if (write_i) mem[write_index_i] <= write_data_i;
  end
endmodule
