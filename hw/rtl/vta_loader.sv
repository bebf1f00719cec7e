// Runs one LOAD: first the padding, an element a cycle, then the data as it comes.
// The unit around it gathers the beats, and writes an element whenever write_o is high.
module vta_loader
  import vta_isa_pkg::*;
  import vta_map_pkg::*;
  import vta_pkg::*;
#(
    parameter int BusBits = 64
) (
    input logic clk_i,
    input logic rst_i,

    input logic has_rows_i,  // the program declares `rows`

    input  logic      start_i,
    input  mem_insn_t insn_i,
    output logic      busy_o,
    output retire_t   retire_o,

    // The memory being loaded, and what the unit knows about it
    output logic  [2:0] memory_o,
    output logic        padded_o,
    output logic  [7:0] pad_value_o,
    output logic        transpose_o,
    input  logic        known_i,
    input  logic  [4:0] log_element_i,
    input  logic  [4:0] log_depth_i,
    input  addr_t       base_i,

    // The read port
    output logic   request_o,
    output chunk_t chunk_o,
    input  logic   grant_i,
    input  logic   beat_i,
    input  logic   error_i,

    output logic   clear_o,   // the next element is padding
    output logic   write_o,
    output index_t index_o,
    output logic   counted_o, // the element being written is data

    // For a memory that is written a beat at a time: the last cycle brought this beat of index_o
    output logic  beat_write_o,
    output beat_t beat_o
);
  typedef enum logic [1:0] {
    Idle,
    Setup,
    Pad,
    Data
  } state_e;

  state_e state_q;
  /* verilator lint_off UNUSEDSIGNAL */  // the opcode and the pops were the queue's business
  mem_insn_t insn_q;
  /* verilator lint_on UNUSEDSIGNAL */
  index_t index_q, first_q;
  index_t beyond_q;  // the bits that no index in range has
  logic [4:0] skip_q;  // from the last element of data in a row to the first in the next
  logic [16:0] x_q, y_q;  // elements left in the row, and rows left
  logic [16:0] width_q;
  logic [3:0] top_q;  // rows of padding before the data
  logic [4:0] left_q;  // elements of padding before this row's data; negative once past it
  logic data_row_q;
  beat_t beat_q, last_beat_q;
  logic empty, on_data, first_row_q, row_ends, pad_ends, element, chunks_left, last_chunk;
  /* verilator lint_off UNUSEDSIGNAL */  // request_o is the same, but for its wait for the pads
  logic chunk_valid;
  /* verilator lint_on UNUSEDSIGNAL */

  assign memory_o  = 3'(insn_q.memory_type);
  assign busy_o    = state_q != Idle || retire_o.valid;
  assign padded_o  = |{insn_q.y_pad_0, insn_q.y_pad_1, insn_q.x_pad_0, insn_q.x_pad_1};
  assign empty     = insn_q.x_size == '0 || {insn_q.y_size, insn_q.y_pad_0, insn_q.y_pad_1} == '0;

  // Pad visits every pad element, and steps over each row's data in one cycle.
  assign on_data   = data_row_q && left_q == '0;
  assign row_ends  = on_data ? insn_q.x_pad_1 == '0 : x_q == 1;
  assign pad_ends  = row_ends && y_q == 1;
  assign clear_o   = state_q == Pad;

  assign pad_value_o = insn_q[PadValueBit+:8];
  assign transpose_o = has_rows_i && insn_q[TransposeBit];

  assign element = beat_i && beat_q == last_beat_q;

  vta_chunks #(
      .BusBits(BusBits)
  ) u_chunks (
      .clk_i,
      .rst_i,
      .start_i    (state_q == Setup),
      .base_i,
      .log_element_i,
      .dram_base_i(insn_q.dram_base),
      .y_size_i   (insn_q.y_size),
      .x_size_i   (insn_q.x_size),
      .x_stride_i (insn_q.x_stride),
      .busy_o     (chunks_left),
      .valid_o    (chunk_valid),
      .chunk_o,
      .last_o     (last_chunk),
      .ready_i    (grant_i)
  );

  always_ff @(posedge clk_i) begin : run
    logic ends;
    fault_e fault;
    ends  = 1'b0;
    fault = FaultNone;
    request_o <= 1'b0;
    write_o   <= 1'b0;
    counted_o <= 1'b0;
    index_o   <= index_q;

    unique case (state_q)
      Idle: begin
        insn_q <= insn_i;  // whether or not it starts, which is known late in the cycle
        if (start_i) state_q <= Setup;
      end

      Setup: begin : setup
        logic [16:0] width;
        logic [ 4:0] log_beats;
        width     = 17'(insn_q.x_size) + 17'(insn_q.x_pad_0) + 17'(insn_q.x_pad_1);
        log_beats = log_element_i - 5'(beat_size(log_element_i, BusBits));
        index_q     <= first_index(insn_q.sram_base, has_rows_i);
        beyond_q    <= '1 << log_depth_i;
        skip_q      <= 5'(insn_q.x_pad_0) + 5'(insn_q.x_pad_1) + 1'b1;
        last_beat_q <= ~(beat_t'('1) << log_beats);
        beat_q      <= '0;
        x_q         <= width;
        y_q         <= 17'(insn_q.y_size) + 17'(insn_q.y_pad_0) + 17'(insn_q.y_pad_1);
        width_q     <= width;
        top_q       <= insn_q.y_pad_0;
        left_q      <= 5'(insn_q.x_pad_0);
        data_row_q  <= insn_q.y_pad_0 == '0 && insn_q.y_size != '0;
        first_row_q <= 1'b1;
        state_q     <= padded_o ? Pad : Data;
        ends = empty;
        if (!known_i && insn_q.x_size != '0) fault = FaultInstruction;
      end

      Pad: begin
        write_o <= !on_data;
        index_q <= on_data ? index_q + IndexBits'(insn_q.x_size) : index_q + 1'b1;
        x_q     <= row_ends ? width_q : on_data ? 17'(insn_q.x_pad_1) : x_q - 1'b1;
        if (first_row_q) first_q <= index_q;
        if (on_data) first_row_q <= 1'b0;
        if (!left_q[4]) left_q <= left_q - 1'b1;
        if (row_ends) begin
          y_q        <= y_q - 1'b1;
          left_q     <= 5'(insn_q.x_pad_0);
          data_row_q <= top_q <= 1 && y_q > 17'(insn_q.y_pad_1) + 1'b1;
          if (top_q != '0) top_q <= top_q - 1'b1;
        end
        if (pad_ends) begin
          state_q <= Data;
          index_q <= first_row_q ? index_q : first_q;
          x_q     <= 17'(insn_q.x_size);
          y_q     <= 17'(insn_q.y_size);
          ends = insn_q.y_size == '0;
          request_o <= !ends;
        end
        if ((index_q & beyond_q) != '0) fault = FaultIndex;
      end

      Data: begin
        request_o <= chunks_left && !(grant_i && last_chunk);
        if (beat_i) beat_q <= element ? '0 : beat_q + 1'b1;
        if (element) begin
          write_o   <= 1'b1;
          counted_o <= 1'b1;
          if (x_q == 1) begin
            index_q <= index_q + IndexBits'(skip_q);
            x_q     <= 17'(insn_q.x_size);
            y_q     <= y_q - 1'b1;
            ends = y_q == 1;
          end else begin
            index_q <= index_q + 1'b1;
            x_q     <= x_q - 1'b1;
          end
          if ((index_q & beyond_q) != '0) fault = FaultIndex;
        end
        if (beat_i && error_i) fault = FaultBus;
      end
    endcase

    if (ends) state_q <= Idle;
    if (fault != FaultNone) write_o <= 1'b0;
    beat_write_o <= beat_i && (index_q & beyond_q) == '0;
    beat_o       <= beat_q;
    retire_o <= '{valid: ends, push: ends ? {insn_q.push_next, insn_q.push_prev} : '0, fault: fault};

    if (rst_i) begin
      state_q   <= Idle;
      request_o <= 1'b0;
      write_o   <= 1'b0;
      retire_o  <= '0;
    end
  end

`ifdef VTA_ASSERT
  always_ff @(posedge clk_i) begin
    if (!rst_i) begin
      starts_only_when_idle : assert (!start_i || !busy_o);
      asks_for_each_chunk : assert (request_o == (chunk_valid && state_q == Data));
      data_comes_only_when_expected : assert (!beat_i || state_q == Data);
      writes_within_the_scratchpad : assert (!write_o || (index_o & beyond_q) == '0);
    end
  end
`endif
endmodule
