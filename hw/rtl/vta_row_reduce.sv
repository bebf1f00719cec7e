// The reduction of ROWS: a tree over each row's keys, a running total for the line, and its logarithm.
module vta_row_reduce
  import vta_isa_pkg::*;
  import vta_pkg::*;
(
    input logic clk_i,
    input logic rst_i,

    /* verilator lint_off UNUSEDSIGNAL */  // the map and the indices are others' business
    input row_mode_t mode_i,
    input row_slot_t slot_i,
    /* verilator lint_on UNUSEDSIGNAL */
    input logic [Batch-1:0][Block-1:0][RowKeyBits-1:0] keys_i,  // in the cycle after slot_i

    // What `accumulate` starts from, some cycles before the line's first keys
    input logic                   is_earlier_i,
    input logic [Batch-1:0][31:0] earlier_i,

    output logic                   valid_o,
    output logic                   is_last_line_o,
    output logic [Batch-1:0][31:0] results_o,
    input  logic                   ready_i
);
  localparam int TreeStages = (LogBlock + 1) / 2;  // each makes one of four
  localparam int NodeBits = RowKeyBits + LogBlock;
  // The bits of a total that a logarithm can depend on, once its highest byte is known.
  localparam int WindowBits = 8 + LogarithmBits;

  // Every pair is compared at once, since two comparisons in a row would take too long.
  function automatic logic [31:0] greatest_of(logic [31:0] a, b, c, d);
    logic first_pair;
    first_pair = a > b ? (c > d ? a > c : a > d) : (c > d ? b > c : b > d);
    return first_pair ? (a > b ? a : b) : (c > d ? c : d);
  endfunction

  // Only a sum of squares needs more than 32 bits.
  function automatic logic [63:0] combine(logic [63:0] a, b, c, d);
    return mode_i.compares ? 64'(greatest_of(a[31:0], b[31:0], c[31:0], d[31:0])) : a + b + c + d;
  endfunction

  function automatic logic [2:0] highest(logic [7:1] bits);
    highest = '0;
    for (int i = 1; i < 8; i++) if (bits[i]) highest = 3'(i);
  endfunction

  // Which stages hold an element. Stage 0 has the keys, and the last has the tree's root.
  logic [TreeStages:0] element_q, line_starts_q, line_ends_q, ends_q;
  logic has_total_q, has_window_q, total_is_last_q, window_is_last_q, arrives, unused_full, unused_valid;
  logic [Batch-1:0][31:0] earlier;

  assign arrives = mode_i.takes_logarithm ? has_window_q : has_total_q;

  always_ff @(posedge clk_i) begin
    if (arrives) is_last_line_o <= mode_i.takes_logarithm ? window_is_last_q : total_is_last_q;
    valid_o          <= arrives || (valid_o && !ready_i);
    has_window_q     <= has_total_q && mode_i.takes_logarithm;
    window_is_last_q <= total_is_last_q;
    has_total_q      <= element_q[TreeStages] && line_ends_q[TreeStages];
    total_is_last_q  <= ends_q[TreeStages];
    element_q        <= {element_q[TreeStages-1:0], slot_i.element};
    line_starts_q    <= {line_starts_q[TreeStages-1:0], slot_i.line_starts};
    line_ends_q      <= {line_ends_q[TreeStages-1:0], slot_i.line_ends};
    ends_q           <= {ends_q[TreeStages-1:0], slot_i.ends};
    if (rst_i) {element_q, has_total_q, has_window_q, valid_o} <= '0;
  end

  // A place for each stage on the way here is more than enough.
  vta_fifo #(
      .Width(32 * Batch),
      .Aw   ($clog2(TreeStages + 7))
  ) u_earlier (
      .clk_i,
      .rst_i,
      .push_i (is_earlier_i),
      .data_i (earlier_i),
      .full_o (unused_full),
      .pop_i  (mode_i.accumulates && element_q[TreeStages] && line_starts_q[TreeStages]),
      .head_o (earlier),
      .valid_o(unused_valid)
  );

  for (genvar b = 0; b < Batch; b++) begin : gen_row
    for (genvar s = 0; s < TreeStages; s++) begin : gen_stage
      localparam int Inputs = Block >> 2 * s;

      for (genvar n = 0; 4 * n < Inputs; n++) begin : gen_node
        logic [63:0] below[4];
        logic [NodeBits-1:0] node_q;

        for (genvar i = 0; i < 4; i++) begin : gen_below
          if (i >= Inputs) begin : gen_none
            assign below[i] = '0;
          end else if (s == 0) begin : gen_key
            assign below[i] = 64'(keys_i[b][4*n+i]);
          end else begin : gen_inner
            assign below[i] = 64'(gen_stage[s-1].gen_node[4*n+i].node_q);
          end
        end

        always_ff @(posedge clk_i) begin
          if (element_q[s]) node_q <= NodeBits'(combine(below[0], below[1], below[2], below[3]));
        end
      end
    end

    logic [63:0] total_q;
    logic [WindowBits-1:0] window_q;
    logic [2:0] byte_q, top;  // the highest byte and bit that are not zero
    logic [5:0] octave_q;
    logic [LogarithmBits-1:0] fraction;
    logic [31:0] whole_q;

    assign top = highest(window_q[WindowBits-1-:7]);
    assign results_o[b] = mode_i.takes_logarithm ? 32'({octave_q, fraction}) >> mode_i.squares : whole_q;

    vta_rom #(
        .Width(LogarithmBits),
        .Aw   (LogarithmBits),
        .Words(Logarithms)
    ) u_logarithms (
        .clk_i,
        .read_i      (has_window_q),
        .read_index_i(LogarithmBits'(window_q >> top)),
        .read_data_o (fraction)
    );

    always_ff @(posedge clk_i) begin
      if (has_window_q) octave_q <= {byte_q, top};

      if (has_total_q) begin : by_bytes
        logic [7:1] used;
        for (int i = 1; i < 8; i++) used[i] = total_q[8*i+:8] != '0;
        whole_q  <= {total_q[31] ^ mode_i.flips_sign, total_q[30:0]};
        byte_q   <= highest(used);
        window_q <= WindowBits'({total_q, LogarithmBits'(0)} >> {highest(used), 3'd0});
      end

      if (element_q[TreeStages]) begin : add_up
        logic [63:0] start, root;
        root  = 64'(gen_stage[TreeStages-1].gen_node[0].node_q);
        start = mode_i.accumulates ? 64'({earlier[b][31] ^ mode_i.flips_sign, earlier[b][30:0]}) : '0;
        total_q <= combine(line_starts_q[TreeStages] ? start : total_q, root, '0, '0);
      end
    end
  end

`ifdef VTA_ASSERT
  always_ff @(posedge clk_i) begin
    if (!rst_i) no_result_is_overtaken : assert (!(arrives && valid_o && !ready_i));
  end
`endif
endmodule
