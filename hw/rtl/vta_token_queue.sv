// Tokens carry no data, so their queue is a count. The sender reserves a place when its
// instruction starts, and so never has to stop at the end of one.
module vta_token_queue #(
    parameter int Depth = 1024
) (
    input logic clk_i,
    input logic rst_i,

    input  logic reserve_i,
    input  logic push_i,
    output logic room_o,

    input  logic pop_i,
    output logic token_o
);
  localparam int CountBits = $clog2(Depth + 2);

  logic [CountBits-1:0] reserved_q, tokens_q;

  always_ff @(posedge clk_i) begin
    if (reserve_i != pop_i) begin : count
      // Being used twice, this sum keeps an adder of its own, which need not wait for the late pop_i.
      logic [CountBits-1:0] one_more;
      one_more = reserved_q + 1'b1;
      reserved_q <= pop_i ? reserved_q - 1'b1 : one_more;
      // As on the published design, a unit stops after the instruction whose token does not fit.
      room_o     <= pop_i || one_more != CountBits'(Depth + 1);
    end
    if (push_i != pop_i) begin
      tokens_q <= push_i ? tokens_q + 1'b1 : tokens_q - 1'b1;
      token_o  <= push_i || tokens_q != 1;
    end
    if (rst_i) begin
      {reserved_q, tokens_q, token_o} <= '0;
      room_o <= 1'b1;
    end
  end

`ifdef VTA_ASSERT
  always_ff @(posedge clk_i) begin
    if (!rst_i) begin
      never_overflows : assert (!(reserve_i && !room_o));
      never_underflows : assert (!(pop_i && !token_o));
      every_token_has_a_place : assert (32'(tokens_q) + 32'(push_i) <= 32'(reserved_q));
      flags_follow_the_counts : assert (token_o == (tokens_q != '0) && room_o == (32'(reserved_q) <= Depth));
    end
  end
`endif
endmodule
