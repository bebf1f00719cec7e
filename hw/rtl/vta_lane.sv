// Stages 7 to 9 for one 32-bit accumulator lane: pick the operands, operate, hold the result.
// Results that the RAM does not have yet are forwarded, so no step ever waits for another.
module vta_lane
  import vta_isa_pkg::*;
  import vta_pkg::*;
(
    input logic clk_i,

    // Stage 7
    input logic            read_i,
    input logic     [31:0] acc_i,
    input logic     [ 3:1] forward_i,  // the step this many slots ahead writes our accumulator
    input logic            fresh_i,    // take the accumulator as zero
    input operand_e        operand_i,
    input logic     [15:0] imm_i,
    input logic     [31:0] dot_i,

    // Stage 8
    input lane_op_e       op_i,
    input logic     [2:0] alu_opcode_i,
    input logic           high_a_i,
    input logic           high_b_i,

    // Stage 9
    output logic [31:0] result_o
);
  logic [31:0] a_q, b_q, partial_q, product_q, written_q;
  logic far_q;  // as a shift, b moves every bit out

  function automatic logic is_far(logic [31:5] amount);
    return amount[31:5] != {27{amount[31]}};
  endfunction

  // Right for positive amounts and left for negative ones, through one funnel shifter.
  function automatic logic [31:0] shift(logic [31:0] value, logic left, logic [4:0] places);
    logic [31:0] sign;
    sign = {32{value[31] && !left}};
    return far_q ? sign : 32'((left ? {value, 32'd0} : {sign, value}) >> places);
  endfunction

  always_ff @(posedge clk_i) begin : operate
    logic [31:0] result;
    result = '0;
    if (op_i == LaneAlu) begin
      case (alu_opcode_i)
        AluAdd: result = a_q + b_q;
        AluMin, AluMax: result = (signed'(a_q) < signed'(b_q)) == (alu_opcode_i == AluMin) ? a_q : b_q;
        AluShr: result = shift(a_q, b_q[31], b_q[4:0]);
        AluMul: result = product_q + (partial_q << 16);
        default: ;
      endcase
    end else if (op_i == LaneHold) begin
      b_q   <= a_q;
      far_q <= is_far(a_q[31:5]);
    end else if (op_i != LaneNone) begin : multiply
      logic [15:0] x, y;
      x = high_a_i ? a_q[31:16] : a_q[15:0];
      y = high_b_i ? b_q[31:16] : b_q[15:0];
      product_q <= high_a_i ? partial_q : product_q + (partial_q << 16);
      partial_q <= 32'(x) * 32'(y);
    end

    if (read_i) begin
      if (fresh_i) a_q <= '0;
      else a_q <= forward_i[1] ? result : forward_i[2] ? result_o : forward_i[3] ? written_q : acc_i;
      if (operand_i == OperandDot) begin
        b_q <= dot_i;
      end else if (operand_i == OperandImm) begin
        b_q   <= 32'(signed'(imm_i));
        far_q <= is_far(27'(signed'(imm_i[15:5])));
      end
    end
    written_q <= result_o;
    result_o  <= result;
  end
endmodule
