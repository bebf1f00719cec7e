// What the lanes of one row share when ROWS multiplies: GROW's power, and how a product is shifted.
module vta_row_scaling
  import vta_isa_pkg::*;
  import vta_pkg::*;
(
    input logic clk_i,

    /* verilator lint_off UNUSEDSIGNAL */  // the rest is the lanes' business
    input row_mode_t mode_i,
    /* verilator lint_on UNUSEDSIGNAL */

    input logic        [ 3:1] valid_i,    // of each stage
    input logic signed [31:0] exponent_i, // stage 1

    output row_scaling_t scaling_o
);
  // Every product is below half of 2^55, so it rounds to zero at that shift as at any longer one.
  localparam logic [5:0] LongestShift = 6'(RowProductBits - 1);

  logic [LogarithmBits-1:0] fraction_q;
  logic [5:0] shift_2_q, shift_3_q, shift_4_q;
  logic [RowProductBits-2:0] half_q;
  logic [RowProductBits-2:31] too_high_q;

  assign scaling_o = '{power: Powers[fraction_q], half: half_q, shift: shift_4_q, too_high: too_high_q};

  always_ff @(posedge clk_i) begin
    if (valid_i[3]) begin
      shift_4_q  <= shift_3_q;
      too_high_q <= '1 << shift_3_q;
    end

    if (valid_i[2]) begin : limit
      logic [5:0] shift;
      shift = shift_2_q > LongestShift ? LongestShift : shift_2_q;
      shift_3_q <= shift;
      half_q    <= $bits(half_q)'((RowProductBits'(1) << shift) >> 1);
    end

    if (valid_i[1]) begin : split
      logic [LogarithmBits+5:0] exponent;
      exponent = $bits(exponent)'(exponent_i < LeastExponent ? LeastExponent
          : exponent_i > MostExponent ? MostExponent : exponent_i);
      fraction_q <= exponent[LogarithmBits-1:0];
      shift_2_q  <= mode_i.map == MapGrow ? 6'(PowerBits) - exponent[LogarithmBits+:6] : mode_i.shift;
    end
  end
endmodule
