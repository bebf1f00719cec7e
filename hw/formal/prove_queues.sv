// The three kinds of queue, with any user who keeps to their rules. Every input is free, and the
// assertions in the modules are proved along with those here.

// High in the first cycle only.
module prove_reset (
    input  logic clk_i,
    output logic rst_o
);
  logic first_q = 1'b1;

  assign rst_o = first_q;
  always_ff @(posedge clk_i) first_q <= 1'b0;
endmodule

// Follows one entry, which the prover chooses: it must come out unchanged, and in its turn.
module prove_order #(
    parameter int Places = 4
) (
    input logic clk_i, rst_i, follow_i, push_i, pop_i, full_i,
    input logic [7:0] data_i, head_i,
    output logic [3:0] held_o
);
  logic [3:0] ahead_q;
  logic [7:0] followed_q;
  logic following_q;

  always_ff @(posedge clk_i) begin
    held_o <= held_o + 4'(push_i) - 4'(pop_i);
    if (following_q && pop_i) {following_q, ahead_q} <= {ahead_q != '0, ahead_q - 1'b1};
    if (!following_q && push_i && follow_i) begin
      {following_q, followed_q, ahead_q} <= {1'b1, data_i, held_o - 4'(pop_i)};
    end
    if (rst_i) begin
      {held_o, following_q} <= '0;
    end else begin
      is_full_when_it_should_be : assert (full_i == (held_o == 4'(Places)));
      invents_nothing : assert (!pop_i || held_o != '0);
      if (following_q && pop_i && ahead_q == '0) keeps_the_order : assert (head_i == followed_q);
    end
  end
endmodule

module prove_fifo (
    input logic clk_i, offer_i, take_i, follow_i,
    input logic [7:0] data_i
);
  logic rst_i, push_i, pop_i, full_o, valid_o;
  logic [7:0] head_o;
  logic [3:0] held_o;

  assign push_i = offer_i && !full_o;
  assign pop_i  = take_i && valid_o;

  prove_reset u_reset (.clk_i, .rst_o(rst_i));
  vta_fifo #(.Width(8), .Aw(2)) u_fifo (.*);
  prove_order #(.Places(4)) u_order (.full_i(full_o), .head_i(head_o), .*);

  always_ff @(posedge clk_i) if (!rst_i) hides_nothing : assert (valid_o == (held_o != '0));
endmodule

// The low byte of an instruction has all of its token bits.
module prove_command_queue
  import vta_pkg::*;
(
    input logic clk_i, offer_i, follow_i, ready_i, halt_i,
    input sides_t token_i, room_i,
    input logic [7:0] data_i
);
  logic rst_i, push_i, full_o, start_o, empty_o, blocked_o;
  logic [3:0] held_o;
  logic [1:0] kept_waiting_q;
  sides_t pop_o, reserve_o;
  insn_t insn_o;

  assign push_i = offer_i && !full_o;

  prove_reset u_reset (.clk_i, .rst_o(rst_i));
  vta_command_queue #(.Aw(1)) u_queue (.insn_i(insn_t'(data_i)), .*);
  prove_order #(.Places(3)) u_order (.pop_i(start_o), .full_i(full_o), .head_i(insn_o[7:0]), .*);

  always_ff @(posedge clk_i) begin : waits
    logic could_start;
    could_start = held_o != '0 && ready_i && !halt_i && &token_i && &room_i;
    kept_waiting_q <= !rst_i && could_start && !start_o ? kept_waiting_q + 1'b1 : '0;
    if (!rst_i) begin
      starts_within_three_cycles : assert (kept_waiting_q < 3);
      starts_only_when_it_may : assert (!start_o || (ready_i && !halt_i && &room_i));
      is_empty_when_it_should_be : assert (empty_o == (held_o == '0 && &room_i));
    end
  end
endmodule

module prove_token_queue (
    input logic clk_i, start_i, retire_i, take_i
);
  localparam int Depth = 6;

  logic rst_i, reserve_i, push_i, pop_i, room_o, token_o;
  logic [3:0] running_q, waiting_q;  // senders under way, and tokens sent but not yet taken

  assign reserve_i = start_i && room_o;
  assign push_i    = retire_i && running_q != '0;
  assign pop_i     = take_i && token_o;

  prove_reset u_reset (.clk_i, .rst_o(rst_i));
  vta_token_queue #(.Depth(Depth)) u_queue (.*);

  always_ff @(posedge clk_i) begin
    running_q <= rst_i ? '0 : running_q + 4'(reserve_i) - 4'(push_i);
    waiting_q <= rst_i ? '0 : waiting_q + 4'(push_i) - 4'(pop_i);
    if (!rst_i) begin
      neither_loses_nor_invents : assert (token_o == (waiting_q != '0));
      has_room_when_it_should : assert (room_o == (running_q + waiting_q <= 4'(Depth)));
    end
  end
endmodule
