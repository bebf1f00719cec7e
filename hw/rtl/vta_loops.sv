// Stages 0 to 2 of the compute pipeline: unrolls an instruction into one slot a cycle, reads
// the micro-ops and forms the indices.
//
// A step is one slot. A two-tensor step is two, because the accumulator has one read port, and
// a MUL is five. FINISH, an empty loop and an unknown instruction are one slot that only retires.
module vta_loops
  import vta_isa_pkg::*;
  import vta_map_pkg::*;
  import vta_pkg::*;
(
    input logic clk_i,
    input logic rst_i,

    /* verilator lint_off UNUSEDSIGNAL */  // the other extensions are other modules' business
    input extensions_t declared_i,
    /* verilator lint_on UNUSEDSIGNAL */

    input  logic  start_i,
    input  insn_t insn_i,
    output logic  busy_o,

    // The micro-op scratchpad's write port
    input logic               uop_write_i,
    input logic [  UopAw-1:0] uop_index_i,
    input logic [UopBits-1:0] uop_i,

    // Stage 2
    output slot_t             slot_o,
    output logic  [AccAw-1:0] acc_index_o,
    output logic  [InpAw-1:0] inp_index_o,
    output logic  [WgtAw-1:0] wgt_index_o
);
  localparam int SrcAw = larger(AccAw, InpAw);

  /* verilator lint_off UNUSEDSIGNAL */  // two views of one instruction, and spare bits
  gemm_insn_t gemm;
  alu_insn_t alu;
  uop_t uop;
  /* verilator lint_on UNUSEDSIGNAL */
  logic is_gemm, is_depthwise, is_scale, is_alu;

  assign gemm         = insn_i;
  assign alu          = insn_i;
  assign is_depthwise = HasDepthwise && declared_i.depthwise && gemm.opcode == OpDepthwise;
  assign is_scale     = HasScale && declared_i.scale && gemm.opcode == OpScale;
  assign is_gemm      = gemm.opcode == OpGemm || is_depthwise || is_scale;  // or its like
  assign is_alu       = gemm.opcode == OpAlu;

  // Stage 0
  slot_t step_q, slot_0;  // step_q is the last slot of a step
  logic [UopAw:0] uop_q, uop_bgn_q, uop_last_q;
  logic [13:0] in_q, out_q, iter_in_q;  // count down to 1
  logic [2:0] before_q, slots_before_q;  // slots until the step's last
  logic empty_q, next_uop, next_in, next_out, ends;

  assign next_uop = before_q == '0;
  assign next_in  = next_uop && uop_q == uop_last_q;
  assign next_out = next_in && in_q == 1;
  assign ends     = empty_q || (next_out && out_q == 1);

  always_ff @(posedge clk_i) begin
    // The head of the queue is decoded whether or not it starts, which is known late in the cycle.
    if (!busy_o) begin : decode
      logic [2:0] alu_opcode, slots_before;
      logic empty;
      slot_t step;
      alu_opcode = 3'(alu.alu_opcode);
      // GEMM and ALU agree up to the factors.
      empty = !(is_gemm || is_alu) || {1'b0, gemm.uop_bgn} >= gemm.uop_end
          || gemm.iter_in == '0 || gemm.iter_out == '0;
      slots_before = '0;
      step = '0;
      step.imm = alu.imm;
      step.alu_opcode = is_gemm ? AluAdd : alu_opcode;
      step.retire.push = {gemm.push_next, gemm.push_prev};
      if (is_gemm) begin
        step.op      = gemm.reset ? LaneZero : LaneAlu;
        step.operand = gemm.reset ? OperandHeld : OperandDot;
        step.product = is_depthwise ? ProductDepthwise : is_scale ? ProductScale : ProductGemm;
        step.fresh   = HasFresh && declared_i.fresh && insn_i[FreshBit];
      end else if (is_alu) begin
        step.op      = LaneAlu;
        step.operand = alu.use_imm ? OperandImm : OperandHeld;
        slots_before = 3'(alu.use_imm ? AluImmediateSlots[alu_opcode] - 1'b1 : AluSlots[alu_opcode] - 1'b1);
        if (!AluKnown[alu_opcode]) step.retire.fault = FaultInstruction;
        if ((AluNeeds[alu_opcode] & ~declared_i) != '0) step.retire.fault = FaultInstruction;
      end else if (gemm.opcode == OpFinish) begin
        step.finish = 1'b1;
      end else begin
        step.retire.fault = FaultInstruction;
      end

      busy_o         <= start_i;
      step_q         <= step;
      empty_q        <= empty;
      slots_before_q <= slots_before;
      before_q       <= slots_before;
      uop_q          <= {1'b0, gemm.uop_bgn};
      uop_bgn_q      <= {1'b0, gemm.uop_bgn};
      uop_last_q     <= gemm.uop_end - 1'b1;
      in_q           <= gemm.iter_in;
      iter_in_q      <= gemm.iter_in;
      out_q          <= gemm.iter_out;
    end else begin
      busy_o   <= !ends;
      before_q <= next_uop ? slots_before_q : before_q - 1'b1;
      if (next_uop) uop_q <= next_in ? uop_bgn_q : uop_q + 1'b1;
      if (next_in) in_q <= next_out ? iter_in_q : in_q - 1'b1;
      if (next_out) out_q <= out_q - 1'b1;
    end
    if (rst_i) busy_o <= 1'b0;
  end

  always_comb begin
    slot_0 = step_q;
    slot_0.retire.valid = ends;
    if (!ends) slot_0.retire.push = '0;

    if (empty_q) begin
      slot_0.op      = LaneNone;
      slot_0.operand = OperandHeld;
    end else begin
      if (uop_q[UopAw]) slot_0.retire.fault = FaultIndex;
      if (!next_uop) begin
        if (before_q == slots_before_q) slot_0.op = step_q.operand == OperandImm ? LaneNone : LaneHold;
        else slot_0.op = before_q == 3 ? LaneMulLow : before_q == 2 ? LaneMulHigh : LaneMulCross;
      end
    end
  end

  // Stages 1 and 2
  slot_t slot_1_q, slot_2_q;
  logic [AccAw:0] dst;
  logic [SrcAw:0] src;
  logic [WgtAw:0] wgt;

  always_ff @(posedge clk_i) begin
    slot_2_q <= rst_i ? '0 : slot_1_q;
    slot_1_q <= rst_i || !busy_o ? '0 : slot_0;
  end

  vta_ram #(
      .Width(UopBits),
      .Aw   (UopAw)
  ) u_uop (
      .clk_i,
      .write_i      (uop_write_i),
      .write_index_i(uop_index_i),
      .write_data_i (uop_i),
      .read_i       (busy_o),
      .read_index_i (uop_q[UopAw-1:0]),
      .read_data_o  (uop)
  );

  vta_index #(
      .Aw(AccAw)
  ) u_dst (
      .clk_i,
      .idle_i      (!busy_o),
      .factor_out_i(gemm.dst_factor_out),
      .factor_in_i (gemm.dst_factor_in),
      .next_in_i   (next_in),
      .next_out_i  (next_out),
      .field_i     (uop.dst),
      .index_o     (dst)
  );

  vta_index #(
      .Aw(SrcAw)
  ) u_src (
      .clk_i,
      .idle_i      (!busy_o),
      .factor_out_i(is_alu ? SrcAw'(alu.src_factor_out) : SrcAw'(gemm.src_factor_out)),
      .factor_in_i (is_alu ? SrcAw'(alu.src_factor_in) : SrcAw'(gemm.src_factor_in)),
      .next_in_i   (next_in),
      .next_out_i  (next_out),
      .field_i     (SrcAw'(uop.src)),
      .index_o     (src)
  );

  vta_index #(
      .Aw(WgtAw)
  ) u_wgt (
      .clk_i,
      .idle_i      (!busy_o),
      .factor_out_i(gemm.wgt_factor_out),
      .factor_in_i (gemm.wgt_factor_in),
      .next_in_i   (next_in),
      .next_out_i  (next_out),
      .field_i     (uop.wgt),
      .index_o     (wgt)
  );

  // Only the indices that a slot uses have to be in range.
  logic outside, taps_outside;

  assign taps_outside = HasDepthwise && slot_2_q.product == ProductDepthwise
      && 32'(src) > (1 << InpAw) - Taps;
  assign outside = slot_2_q.op == LaneHold ? src >> AccAw != '0
      : (slot_2_q.op != LaneNone && dst[AccAw])
        || (slot_2_q.operand == OperandDot && (src >> InpAw != '0 || taps_outside || wgt[WgtAw]));

  assign acc_index_o = slot_2_q.op == LaneHold ? src[AccAw-1:0] : dst[AccAw-1:0];
  assign inp_index_o = src[InpAw-1:0];
  assign wgt_index_o = wgt[WgtAw-1:0];

  always_comb begin
    slot_o = slot_2_q;
    if (outside && slot_2_q.retire.fault == FaultNone) slot_o.retire.fault = FaultIndex;
  end

`ifdef VTA_ASSERT
  always_ff @(posedge clk_i) begin
    if (!rst_i) begin
      starts_only_when_idle : assert (!start_i || !busy_o);
      micro_ops_hold_still_while_read : assert (!(uop_write_i && busy_o));
    end
  end
`endif
endmodule
