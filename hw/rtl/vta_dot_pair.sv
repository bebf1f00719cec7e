// Two dot products of one input vector, in four stages, with one multiplier for both.
//
// input * (high * 2^16 + low) is a 25 by 8 bit product, which one DSP slice holds, with
// input * high in its upper half and input * low in its lower. Two such products are added with
// a bias that makes both halves positive, so that neither borrows from the other.
module vta_dot_pair
  import vta_pkg::*;
(
    input logic clk_i,

    input logic [        3:0] valid_i,  // of each stage
    input logic [Block*8-1:0] low_i,    // weights, in the first stage
    input logic [Block*8-1:0] high_i,
    input logic [Block*8-1:0] inp_i,    // in the second stage

    output logic [31:0] low_o,
    output logic [31:0] high_o
);
  localparam int Pairs = Block / 2;
  localparam int SumBits = 16 + vta_isa_pkg::LogBlock;
  // Two products of bytes sum to between -32512 and 32768.
  localparam logic [15:0] Bias = 16'd32767;

  logic [Pairs-1:0][31:0] pair_q;

  for (genvar p = 0; p < Pairs; p++) begin : gen_pair
    logic signed [24:0] even_weights_q, odd_weights_q;
    logic signed [31:0] even_q, odd_q;

    always_ff @(posedge clk_i) begin
      if (valid_i[2]) pair_q[p] <= even_q + {Bias, Bias} + odd_q;
      if (valid_i[1]) begin
        even_q <= 32'(even_weights_q * signed'(inp_i[16*p+:8]));
        odd_q  <= 32'(odd_weights_q * signed'(inp_i[16*p+8+:8]));
      end
      if (valid_i[0]) begin
        even_weights_q <= (25'(signed'(high_i[16*p+:8])) << 16) + 25'(signed'(low_i[16*p+:8]));
        odd_weights_q  <= (25'(signed'(high_i[16*p+8+:8])) << 16) + 25'(signed'(low_i[16*p+8+:8]));
      end
    end
  end

  always_ff @(posedge clk_i) begin
    if (valid_i[3]) begin : sum
      logic signed [SumBits-1:0] low, high;
      low  = -SumBits'(Pairs * Bias);
      high = -SumBits'(Pairs * Bias);
      for (int p = 0; p < Pairs; p++) begin
        low  = low + SumBits'(pair_q[p][15:0]);
        high = high + SumBits'(pair_q[p][31:16]);
      end
      low_o  <= 32'(low);
      high_o <= 32'(high);
    end
  end
endmodule
