// A unit's queue of instructions. The one at the head starts when its tokens have come, those
// sent before it have found room, and the unit is ready for it.
module vta_command_queue
  import vta_pkg::*;
#(
    parameter int Aw = 9
) (
    input logic clk_i,
    input logic rst_i,
    input logic halt_i,

    // From fetch
    input  logic  push_i,
    input  insn_t insn_i,
    output logic  full_o,

    // The token queues
    input  sides_t token_i,
    input  sides_t room_i,
    output sides_t pop_o,
    output sides_t reserve_o,

    // The unit
    output insn_t insn_o,
    input  logic  ready_i,
    output logic  start_o,

    output logic empty_o,
    output logic blocked_o  // the head waits for a token, or for a full token queue
);
  localparam int Places = (1 << Aw) + 1;

  logic [Aw:0] write_q, read_q, held_q;
  logic next_valid_q, head_valid_q, read, advance;
  insn_t next;
  sides_t pops, pushes;

  vta_ram #(
      .Width(InsnBits),
      .Aw   (Aw)
  ) u_ram (
      .clk_i,
      .write_i      (push_i),
      .write_index_i(write_q[Aw-1:0]),
      .write_data_i (insn_i),
      .read_i       (read),
      .read_index_i (read_q[Aw-1:0]),
      .read_data_o  (next)
  );

  assign pops      = {insn_o[vta_isa_pkg::PopNextBit], insn_o[vta_isa_pkg::PopPrevBit]};
  assign pushes    = {insn_o[vta_isa_pkg::PushNextBit], insn_o[vta_isa_pkg::PushPrevBit]};
  assign blocked_o = head_valid_q && |((pops & ~token_i) | ~room_i);
  assign start_o   = head_valid_q && !blocked_o && ready_i && !halt_i;
  assign pop_o     = start_o ? pops : '0;
  assign reserve_o = start_o ? pushes : '0;
  assign empty_o   = held_q == '0 && &room_i;

  // A block RAM's output comes too late in the cycle to decide a start, so the head is a register.
  // It is refilled in the cycle after a start, in which no unit is ready anyway.
  assign advance   = next_valid_q && !head_valid_q;
  assign read      = write_q != read_q && (!next_valid_q || advance);

  always_ff @(posedge clk_i) begin
    if (push_i) write_q <= write_q + 1'b1;
    if (read) read_q <= read_q + 1'b1;
    if (read || advance) next_valid_q <= read;
    if (advance) insn_o <= next;
    if (advance || start_o) head_valid_q <= advance;
    if (push_i != start_o) begin
      held_q <= push_i ? held_q + 1'b1 : held_q - 1'b1;
      full_o <= push_i && held_q == (Aw + 1)'(Places - 1);
    end
    if (rst_i) begin
      {write_q, read_q, held_q} <= '0;
      {next_valid_q, head_valid_q, full_o} <= '0;
    end
  end

`ifdef VTA_ASSERT
  logic [Aw:0] in_ram;

  assign in_ram = write_q - read_q;

  always_ff @(posedge clk_i) begin
    if (!rst_i) begin
      never_overflows : assert (!(push_i && full_o));
      counts_what_it_holds : assert (32'(held_q) == 32'(in_ram) + 32'(next_valid_q) + 32'(head_valid_q));
      full_means_full : assert (32'(held_q) <= Places && full_o == (32'(held_q) == Places));
      pops_only_tokens_that_are_there : assert ((pop_o & ~token_i) == '0);
    end
  end
`endif
endmodule
