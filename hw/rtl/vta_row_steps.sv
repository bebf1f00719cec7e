// Stage 0 of ROWS: unrolls it into one slot a cycle, and checks each slot's index a cycle later.
//
// A line's elements come after a slot for its operand and one for its earlier result, if it reads
// those. Where the line before has both elements and a result to write, there is at least one such slot.
module vta_row_steps
  import vta_isa_pkg::*;
  import vta_pkg::*;
(
    input logic clk_i,
    input logic rst_i,

    input logic decode_i,
    input logic start_i,
    /* verilator lint_off UNUSEDSIGNAL */  // the arithmetic is the lanes' business
    input rows_insn_t insn_i,
    /* verilator lint_on UNUSEDSIGNAL */

    output row_slot_t slot_o,
    output logic      stray_o  // the last slot was out of range, or in a range that is not its own
);
  // Wide enough that running off the end shows.
  typedef logic [AccAw+1:0] place_t;

  typedef struct packed {
    place_t first;
    place_t beyond;  // zero if the range is not used
  } range_t;

  typedef enum logic [1:0] {
    Operand,
    Earlier,
    Element
  } phase_e;

  function automatic logic holds(range_t range, place_t place);
    return range.first <= place && place < range.beyond;
  endfunction

  phase_e phase_q, between_q, after_operand_q;
  place_t element_q, line_q, stride_q, operand_q, result_q, place;
  range_t operands_q, results_q;
  logic [AccAw:0] lines_q, left_q, length_q;  // count down to 1
  logic running_q, interleaved_q, has_operand_q, each_q, line_starts_q, line_ends;

  assign place = phase_q == Operand ? operand_q : phase_q == Earlier ? result_q : element_q;
  assign line_ends = phase_q == Element && left_q == 1;
  assign slot_o = '{
          operand: running_q && phase_q == Operand && has_operand_q,
          earlier: running_q && phase_q == Earlier,
          element: running_q && phase_q == Element,
          line_starts: line_starts_q,
          line_ends: line_ends,
          ends: running_q && line_ends && lines_q == 1,
          index: place[AccAw-1:0]
      };

  place_t checked_q;
  logic was_operand_q, was_element_q;

  // Every element and every operand is visited, so no product of `lines` and `length` is needed.
  assign stray_o = (was_operand_q || was_element_q)
      && (checked_q >> AccAw != '0 || results_q.beyond > 1 << AccAw || holds(results_q, checked_q)
          || (was_element_q && holds(operands_q, checked_q)));

  always_ff @(posedge clk_i) begin
    was_operand_q <= slot_o.operand;
    was_element_q <= slot_o.element;

    if (decode_i) begin : decode
      /* verilator lint_off UNUSEDSIGNAL */
      row_mode_t mode;
      /* verilator lint_on UNUSEDSIGNAL */
      phase_e after_operand;
      place_t operand, result, lines;
      logic each;
      mode = row_mode(insn_i);
      after_operand = mode.accumulates ? Earlier : Element;
      each = mode.has_operand && insn_i.source == SourceEach;
      {operand, result, lines} = {place_t'(insn_i.operand), place_t'(insn_i.result), place_t'(insn_i.lines)};

      running_q       <= start_i;
      phase_q         <= mode.has_operand ? Operand : after_operand;
      between_q       <= each || (mode.writes && mode.reduces && !mode.accumulates) ? Operand : after_operand;
      after_operand_q <= after_operand;
      element_q       <= place_t'(insn_i.base);
      line_q          <= place_t'(insn_i.base);
      stride_q        <= insn_i.interleaved ? lines : 1;
      operand_q       <= operand;
      result_q        <= result;
      operands_q      <= '{operand, mode.has_operand ? operand + (each ? lines : 1) : '0};
      results_q       <= '{result, mode.reduces ? result + lines : '0};
      lines_q         <= insn_i.lines;
      left_q          <= insn_i.length;
      length_q        <= insn_i.length;
      interleaved_q   <= insn_i.interleaved;
      has_operand_q   <= mode.has_operand;
      each_q          <= each;
      line_starts_q   <= 1'b1;
    end else if (running_q) begin
      checked_q <= place;
      if (phase_q == Operand) begin
        phase_q   <= after_operand_q;
        operand_q <= operand_q + place_t'(each_q);
      end else if (phase_q == Earlier) begin
        phase_q  <= Element;
        result_q <= result_q + 1'b1;
      end else begin
        element_q     <= line_ends && interleaved_q ? line_q + 1'b1 : element_q + stride_q;
        left_q        <= line_ends ? length_q : left_q - 1'b1;
        line_starts_q <= line_ends;
        if (line_ends) begin
          running_q <= lines_q != 1;
          phase_q   <= between_q;
          line_q    <= line_q + 1'b1;
          lines_q   <= lines_q - 1'b1;
        end
      end
    end
    if (rst_i) {running_q, was_operand_q, was_element_q} <= '0;
  end
endmodule
