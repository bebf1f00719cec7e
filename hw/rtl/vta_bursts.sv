// Sends chunks down an AXI address channel, split at 4 KiB, and follows their data beat by beat.
// A split costs no time: it takes one more cycle here, and such a chunk has at least two beats.
module vta_bursts
  import vta_pkg::*;
#(
    parameter int BusBits     = 64,
    parameter int LogInFlight = 5,
    parameter int TagBits     = 1
) (
    input logic clk_i,
    input logic rst_i,

    input  logic                 valid_i,
    input  chunk_t               chunk_i,
    input  logic   [TagBits-1:0] tag_i,
    output logic                 ready_o,

    // AR or AW
    output logic   burst_valid_o,
    output chunk_t burst_o,
    input  logic   burst_ready_i,

    // The oldest beat that has not moved yet
    output logic                         beat_valid_o,
    output logic [          TagBits-1:0] beat_tag_o,
    output logic [$clog2(BusBits/8)-1:0] beat_lane_o,
    output logic                         beat_last_o,  // of its burst
    input  logic                         beat_i
);
  localparam int LaneBits = $clog2(BusBits / 8);

  typedef struct packed {
    logic [TagBits-1:0]  tag;
    logic [LaneBits-1:0] lane;
    logic [3:0]          first_len;  // of its first burst
    logic [3:0]          len;
    logic [2:0]          size;
  } flight_t;

  // Addresses
  logic [11:0] page_len;  // beats - 1 before the page ends
  logic [3:0] first_len, len_q;
  logic split, split_q, full, accept;

  assign page_len  = ~chunk_i.addr[11:0] >> chunk_i.size;
  assign split     = page_len[11:4] == '0 && page_len[3:0] < chunk_i.len;
  assign first_len = split ? page_len[3:0] : chunk_i.len;
  assign ready_o   = !full && (!burst_valid_o || (burst_ready_i && !split_q));
  assign accept    = valid_i && ready_o;

  always_ff @(posedge clk_i) begin
    if (accept) begin
      burst_valid_o <= 1'b1;
      burst_o       <= '{addr: chunk_i.addr, len: first_len, size: chunk_i.size};
      len_q         <= chunk_i.len;
      split_q       <= split;
    end else if (burst_valid_o && burst_ready_i) begin
      burst_valid_o <= split_q;
      burst_o.addr  <= {burst_o.addr[31:12] + 1'b1, 12'h0};
      burst_o.len   <= len_q - burst_o.len - 1'b1;
      split_q       <= 1'b0;
    end
    if (rst_i) burst_valid_o <= 1'b0;
  end

  // Data
  flight_t head;
  logic [3:0] beat_q;
  logic chunk_ends;

  vta_fifo #(
      .Width($bits(flight_t)),
      .Aw   (LogInFlight)
  ) u_in_flight (
      .clk_i,
      .rst_i,
      .push_i (accept),
      .data_i ({tag_i, chunk_i.addr[LaneBits-1:0], first_len, chunk_i.len, chunk_i.size}),
      .full_o (full),
      .pop_i  (beat_i && chunk_ends),
      .head_o (head),
      .valid_o(beat_valid_o)
  );

  assign chunk_ends  = beat_q == head.len;
  assign beat_tag_o  = head.tag;
  assign beat_lane_o = head.lane + (LaneBits'(beat_q) << head.size);
  assign beat_last_o = chunk_ends || beat_q == head.first_len;

  always_ff @(posedge clk_i) begin
    if (beat_i) beat_q <= chunk_ends ? '0 : beat_q + 1'b1;
    if (rst_i) beat_q <= '0;
  end

`ifdef VTA_ASSERT
  logic stalled_q;
  chunk_t offered_q;

  always_ff @(posedge clk_i) begin
    stalled_q <= !rst_i && burst_valid_o && !burst_ready_i;
    offered_q <= burst_o;
    if (!rst_i) begin
      holds_steady_while_stalled : assert (!stalled_q || (burst_valid_o && burst_o == offered_q));
      if (burst_valid_o) begin
        stays_in_its_page : assert (32'(burst_o.addr[11:0]) + (32'(burst_o.len) << burst_o.size) < 4096);
        fits_the_bus : assert (32'(burst_o.size) <= LaneBits);
      end
    end
  end
`endif
endmodule
