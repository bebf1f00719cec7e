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
  localparam int TreeStages = (LogBlock + 1) / 2;  // two levels in each
  localparam int NodeBits = RowKeyBits + LogBlock;
  // The bits of a total that a logarithm can depend on, once its highest byte is known.
  localparam int WindowBits = 8 + LogarithmBits;

  logic greatest, is_max, takes_logarithm;

  assign is_max          = mode_i.reduce == ReduceMax;
  assign greatest        = mode_i.reduce != ReduceSum && !mode_i.squares;
  assign takes_logarithm = mode_i.squares || mode_i.reduce == ReducePeak;

  // Only squares need more than 32 bits.
  function automatic logic [63:0] combine(logic [63:0] a, logic [63:0] b);
    return greatest ? 64'({a[31:0] > b[31:0] ? a[31:0] : b[31:0]}) : a + b;
  endfunction

  function automatic logic [2:0] highest(logic [7:1] bits);
    highest = '0;
    for (int i = 1; i < 8; i++) if (bits[i]) highest = 3'(i);
  endfunction

  // Which stages hold an element. Stage 0 has the keys, and the last has the tree's root.
  logic [TreeStages:0] element_q, line_starts_q, line_ends_q, ends_q;
  logic has_total_q, has_window_q, total_is_last_q, window_is_last_q, arrives, unused_full, unused_valid;
  logic [Batch-1:0][31:0] earlier;

  assign arrives = takes_logarithm ? has_window_q : has_total_q;

  always_ff @(posedge clk_i) begin
    if (arrives) is_last_line_o <= takes_logarithm ? window_is_last_q : total_is_last_q;
    valid_o          <= arrives || (valid_o && !ready_i);
    has_window_q     <= has_total_q && takes_logarithm;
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
      localparam int Inputs = Block >> 2 * s, Each = smaller(Inputs, 4);

      for (genvar n = 0; n < Inputs / Each; n++) begin : gen_node
        logic [63:0] below[Each];
        logic [NodeBits-1:0] node_q;

        for (genvar i = 0; i < Each; i++) begin : gen_below
          if (s == 0) begin : gen_key
            assign below[i] = 64'(keys_i[b][Each*n+i]);
          end else begin : gen_inner
            assign below[i] = 64'(gen_stage[s-1].gen_node[Each*n+i].node_q);
          end
        end

        always_ff @(posedge clk_i) begin
          if (element_q[s]) begin : join_them
            logic [63:0] node;
            node = combine(below[0], below[1]);
            if (Each == 4) node = combine(node, combine(below[Each-2], below[Each-1]));
            node_q <= NodeBits'(node);
          end
        end
      end
    end

    logic [63:0] total_q;
    logic [WindowBits-1:0] window_q;
    logic [2:0] byte_q;

    always_ff @(posedge clk_i) begin
      if (has_window_q) begin : by_bits
        logic [2:0] top;
        logic [15:0] logarithm;
        top = highest(window_q[WindowBits-1-:7]);
        logarithm = {byte_q, top, Logarithms[LogarithmBits'(window_q >> top)]};
        results_o[b] <= 32'(logarithm) >> mode_i.squares;
      end else if (arrives) begin
        results_o[b] <= {total_q[31] ^ is_max, total_q[30:0]};
      end

      if (has_total_q) begin : by_bytes
        logic [7:1] used;
        for (int i = 1; i < 8; i++) used[i] = total_q[8*i+:8] != '0;
        byte_q   <= highest(used);
        window_q <= WindowBits'({total_q, LogarithmBits'(0)} >> {highest(used), 3'd0});
      end

      if (element_q[TreeStages]) begin : add_up
        logic [63:0] start;
        start = mode_i.accumulates ? 64'({earlier[b][31] ^ is_max, earlier[b][30:0]}) : '0;
        total_q <= combine(line_starts_q[TreeStages] ? start : total_q, 64'(gen_stage[TreeStages-1].gen_node[0].node_q));
      end
    end
  end

`ifdef VTA_ASSERT
  always_ff @(posedge clk_i) begin
    if (!rst_i) no_result_is_overtaken : assert (!(arrives && valid_o && !ready_i));
  end
`endif
endmodule
