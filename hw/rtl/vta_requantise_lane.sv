// Requantises one accumulator a cycle, in eight stages: adds the bias, multiplies, shifts, rounds
// to the nearest with halves to even, adds the zero point and clamps.
module vta_requantise_lane
  import vta_isa_pkg::*;
  import vta_pkg::*;
(
    input logic clk_i,

    input logic wide_i,  // clamp to 16 bits instead, and give the low byte
    input logic high_i,  // or the high one

    input logic [RequantiseStages-1:0] valid_i,  // of each stage

    // Stage 0
    input logic [31:0] acc_i,
    input scaling_t    scaling_i,
    // Stage 3
    input rounding_t   rounding_i,

    output logic [7:0] byte_o
);
  // Stages 0 to 3: the exact product. A DSP slice holds half of the total times the multiplier.
  logic [31:0] acc_q, total_q;
  scaling_t scaling_q;
  logic signed [24:0] multiplier_q;
  logic signed [39:0] high_q;
  logic [39:0] low_q;
  logic signed [55:0] product_q;
  rounding_t rounding_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[3]) begin
      product_q  <= {high_q + 40'(low_q[39:16]), low_q[15:0]};
      rounding_q <= rounding_i;
    end
    if (valid_i[2]) begin
      high_q <= 40'(multiplier_q * signed'(total_q[31:16]));
      low_q  <= 40'(multiplier_q[23:0] * total_q[15:0]);
    end
    if (valid_i[1]) begin
      total_q      <= acc_q + scaling_q.bias;
      multiplier_q <= {1'b0, scaling_q.multiplier};
    end
    if (valid_i[0]) begin
      acc_q     <= acc_i;
      scaling_q <= scaling_i;
    end
  end

  // Stages 4 to 7. Whatever the zero point, a quotient beyond these bits is clamped, so only a
  // window of the product is shifted: first by whole bytes, then by bits. Its lowest bit is worth a
  // half. Of the rest it is enough to know whether those below are zero, and those above the sign.
  localparam int QuotientBits = HasRows ? 17 : 10;
  localparam int WindowBits = 1 + QuotientBits + 7;
  localparam int WideBits = 56 + WindowBits;

  logic signed [WindowBits-1:0] window_q;
  logic signed [QuotientBits-1:0] floor_q;
  logic signed [QuotientBits:0] rounded_q;
  logic [2:0] fine_q;
  logic negative_q, below_q, above_q, up_q;
  logic signed [7:0] zero_point_5_q, zero_point_6_q;
  clamp_t clamp_5_q, clamp_6_q, clamp_7_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[7] && HasRows && wide_i) begin : split
      logic [15:0] wide;
      wide = 16'(int'(rounded_q) < LeastWide ? LeastWide : int'(rounded_q) > MostWide ? MostWide : int'(rounded_q));
      byte_o <= high_i ? wide[15:8] + 8'(wide[7]) : wide[7:0];
    end else if (valid_i[7]) begin : clamp
      logic raised, lowered;
      raised  = rounded_q < (QuotientBits + 1)'(clamp_7_q.low);
      lowered = raised ? clamp_7_q.low > clamp_7_q.high : rounded_q > (QuotientBits + 1)'(clamp_7_q.high);
      byte_o <= lowered ? clamp_7_q.high : raised ? clamp_7_q.low : rounded_q[7:0];
    end

    if (valid_i[6]) begin
      rounded_q <= (QuotientBits + 1)'(floor_q) + (QuotientBits + 1)'(zero_point_6_q) + (QuotientBits + 1)'(up_q);
      clamp_7_q <= clamp_6_q;
    end

    if (valid_i[5]) begin : by_bits
      logic [WindowBits-1:0] window;
      logic beyond_a_half, overflows;
      window        = window_q >>> fine_q;
      beyond_a_half = below_q || (window_q[7:0] & ~(8'hff << fine_q)) != '0;
      overflows     = above_q || window[WindowBits-1:QuotientBits] != {8{negative_q}};
      floor_q        <= overflows ? {negative_q, {(QuotientBits - 1) {!negative_q}}} : window[QuotientBits:1];
      up_q           <= window[0] && (beyond_a_half || window[1]);
      zero_point_6_q <= zero_point_5_q;
      clamp_6_q      <= clamp_5_q;
    end

    if (valid_i[4]) begin : by_bytes
      logic [WideBits-1:0] halves, magnitude, kept;
      logic [5:0] places;
      halves    = WideBits'(product_q) << 1;
      magnitude = product_q < 0 ? ~halves : halves;
      places    = {rounding_q.shift[5:3], 3'b000};
      kept      = '1 << places;
      window_q       <= WindowBits'(halves >> places);
      below_q        <= (halves & ~kept) != '0;
      above_q        <= (magnitude & (kept << WindowBits)) != '0;
      negative_q     <= product_q < 0;
      fine_q         <= rounding_q.shift[2:0];
      zero_point_5_q <= HasRows && wide_i ? '0 : rounding_q.zero_point;
      clamp_5_q      <= rounding_q.clamp;
    end
  end
endmodule
