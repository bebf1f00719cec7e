// A short queue in distributed RAM. An entry is at the head in the cycle after its push.
module vta_fifo #(
    parameter int Width = 8,
    parameter int Aw    = 2
) (
    input logic clk_i,
    input logic rst_i,

    input  logic             push_i,
    input  logic [Width-1:0] data_i,
    output logic             full_o,

    input  logic             pop_i,
    output logic [Width-1:0] head_o,
    output logic             valid_o
);
  localparam int Depth = 1 << Aw;

  logic [Width-1:0] mem[Depth];
  logic [Aw-1:0] write_q, read_q;

  assign head_o = mem[read_q];

  always_ff @(posedge clk_i) begin
    if (push_i != pop_i) begin
      valid_o <= push_i || read_q + 1'b1 != write_q;
      full_o  <= push_i && write_q + 1'b1 == read_q;
    end
    if (push_i) begin
      mem[write_q] <= data_i;
      write_q      <= write_q + 1'b1;
    end
    if (pop_i) read_q <= read_q + 1'b1;
    if (rst_i) {write_q, read_q, valid_o, full_o} <= '0;
  end

`ifdef VTA_ASSERT
  always_ff @(posedge clk_i) begin
    if (!rst_i) begin
      never_overflows : assert (!(push_i && full_o));
      never_underflows : assert (!(pop_i && !valid_o));
      flags_follow_the_pointers : assert (write_q == read_q ? valid_o == full_o : valid_o && !full_o);
    end
  end
`endif
endmodule
