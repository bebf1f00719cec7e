// One lane of ROWS: maps a value a cycle, and makes the key by which it is reduced.
module vta_row_lane
  import vta_isa_pkg::*;
  import vta_pkg::*;
#(
    parameter int BusBits = 64
) (
    input logic clk_i,

    input constant_t          constant_i,
    input logic [BusBits-1:0] constant_data_i,

    input logic         busy_i,     // only spares a simulator the tests of each stage
    /* verilator lint_off UNUSEDSIGNAL */  // some of it is only for the unit
    input row_mode_t    mode_i,
    /* verilator lint_on UNUSEDSIGNAL */
    input row_scaling_t scaling_i,
    input logic [4:1]   valid_i,    // an element is in each stage

    // Stage 1
    input  logic        is_operand_i,
    input  logic [31:0] acc_i,
    output logic [31:0] operand_o,

    // Stage 2, or stage 5 if the map multiplies
    input  logic        map_i,
    input  logic        value_beyond_i,  // this lane does not belong to the line
    output logic [31:0] value_o,

    // The stage after that, or stage 4 for LENGTH
    input  logic                  key_i,
    input  logic                  key_beyond_i,
    output logic [RowKeyBits-1:0] key_o
);
  localparam logic [23:0] MostFactor = 24'h7fffff;

  function automatic logic [23:0] clamp24(logic [31:0] value);
    if (!value[31]) return value[30:23] != '0 ? MostFactor : value[23:0];
    return value[30:23] != '1 || value[22:0] == '0 ? -MostFactor : value[23:0];
  endfunction

  // Stage 2: CURVE's segment, which is the first or the last for a sum outside them all
  logic [31:0] sum_q;
  logic [5:0] segment;
  logic past_the_end;
  struct packed {
    logic signed [15:0] slope;
    logic signed [15:0] value;
  } entry;

  always_comb begin
    {past_the_end, segment} = '0;
    if (valid_i[2] && !sum_q[31]) begin
      past_the_end = (sum_q[30:0] & mode_i.past_mask) != '0;
      segment      = past_the_end ? '1 : 6'(sum_q[20:0] >> mode_i.segment_bits);
    end
  end

  vta_lookup #(
      .BusBits      (BusBits),
      .LogEntryBytes(2)
  ) u_table (
      .clk_i,
      .constant_i,
      .constant_data_i,
      .key_i  (segment),
      .entry_o(entry)
  );

  // Stages 2 to 4: the product. A DSP slice holds half of it, with its share of the half that rounds.
  logic [31:0] multiplicand_q;
  logic [34:0] shifted_q;  // but for the last three places at most
  logic signed [23:0] factor_q;
  logic signed [39:0] high_q, low_q;
  logic signed [15:0] start_3_q, start_4_q, start_5_q;  // of the segment
  logic negative_q, high_ones_q, high_zeros_q;

  function automatic logic signed [RowProductBits-1:0] product();
    return {high_q + (low_q >>> 16), low_q[15:0]};
  endfunction

  always_ff @(posedge clk_i) begin
    if (busy_i) begin
      // Keys are unsigned, so that zero changes no reduction.
      if (key_i) begin
        if (key_beyond_i) key_o <= '0;
        else if (mode_i.squares) key_o <= RowKeyBits'(product());
        else if (mode_i.takes_logarithm) key_o <= RowKeyBits'({value_o[31] ? -value_o : value_o});
        else key_o <= RowKeyBits'({value_o[31] ^ mode_i.flips_sign, value_o[30:0]});
      end

      if (map_i) begin : finish
        logic [31:0] rise;
        rise = 32'(shifted_q >> scaling_i.fine_shift);
        if (negative_q ? high_zeros_q : high_ones_q) rise = {negative_q, {31{!negative_q}}};
        if (!mode_i.multiplies) rise = sum_q;
        value_o <= value_beyond_i ? '0 : rise + (mode_i.map == MapCurve ? 32'(start_5_q) : '0);
      end

      if (valid_i[4]) begin : shift
        logic signed [RowProductBits-1:0] whole;
        logic [46:0] by_16;
        whole = product();
        // The longest steps come first, so that each later one is narrower.
        by_16 = 47'(whole >>> {scaling_i.shift[5:4], 4'd0});
        shifted_q    <= 35'(by_16 >> {scaling_i.shift[3:2], 2'd0});
        high_ones_q  <= (whole[RowProductBits-2:31] & scaling_i.too_high) != '0;
        high_zeros_q <= (~whole[RowProductBits-2:31] & scaling_i.too_high) != '0;
        negative_q   <= whole < 0;
        start_5_q    <= start_4_q;
      end

      if (valid_i[3]) begin
        high_q    <= factor_q * signed'(multiplicand_q[31:16]) + signed'(40'(scaling_i.half[RowProductBits-2:16]));
        low_q     <= factor_q * signed'({1'b0, multiplicand_q[15:0]}) + signed'(40'(scaling_i.half[15:0]));
        start_4_q <= start_3_q;
      end

      if (valid_i[2]) begin : choose
        logic [23:0] clamped;
        logic [31:0] mask, offset;
        clamped = clamp24(mode_i.squares ? sum_q : operand_o);
        mask    = 32'(mode_i.segment_mask);
        offset  = sum_q[31] ? sum_q : past_the_end ? sum_q - mask : sum_q & ~mask;
        multiplicand_q <= mode_i.squares ? 32'(signed'(clamped)) : offset;
        start_3_q      <= entry.value;
        if (mode_i.map == MapCurve) factor_q <= 24'(entry.slope);
        else factor_q <= mode_i.map == MapGrow ? 24'(scaling_i.power) : clamped;
      end

      if (valid_i[1]) sum_q <= acc_i + (mode_i.adds ? operand_o : '0);
      if (is_operand_i) operand_o <= 32'(mode_i.addend) + ((mode_i.has_operand ? acc_i : '0) ^ {32{mode_i.negates}});
    end
  end
endmodule
