// What the lanes of one row share when ROWS multiplies: GROW's power, and how a product is shifted.
module vta_row_scaling
  import vta_isa_pkg::*;
  import vta_pkg::*;
(
    input logic clk_i,

    /* verilator lint_off UNUSEDSIGNAL */  // the rest is the lanes' business
    input row_mode_t mode_i,
    /* verilator lint_on UNUSEDSIGNAL */

    input logic        [ 4:1] valid_i,    // of each stage
    input logic signed [31:0] exponent_i, // stage 1

    output row_scaling_t scaling_o
);
  // Every product is below half of 2^55, so it rounds to zero at that shift as at any longer one.
  localparam logic [5:0] LongestShift = 6'(RowProductBits - 1);

  logic [LogarithmBits+5:0] exponent;
  logic [PowerBits:0] power;
  logic [5:0] shift_2_q, shift_3_q, shift_4_q;
  logic [1:0] shift_5_q;
  logic [RowProductBits-2:0] half_q;
  logic [RowProductBits-2:31] too_high_q;

  assign exponent = $bits(exponent)'(exponent_i < LeastExponent ? LeastExponent
      : exponent_i > MostExponent ? MostExponent : exponent_i);
  assign scaling_o = '{power: power, half: half_q, shift: shift_4_q[5:2], too_high: too_high_q, fine_shift: shift_5_q};

  vta_rom #(
      .Width(PowerBits + 1),
      .Aw   (LogarithmBits),
      .Words(Powers)
  ) u_powers (
      .clk_i,
      .read_i      (valid_i[1]),
      .read_index_i(exponent[LogarithmBits-1:0]),
      .read_data_o (power)
  );

  always_ff @(posedge clk_i) begin
    if (valid_i[4]) shift_5_q <= shift_4_q[1:0];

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

    if (valid_i[1]) shift_2_q <= mode_i.map == MapGrow ? 6'(PowerBits) - exponent[LogarithmBits+:6] : mode_i.shift;
  end
endmodule
