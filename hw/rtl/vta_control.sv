// Starts and ends a run, keeps the first fault, notices a deadlock, and sequences a soft reset.
module vta_control
  import vta_map_pkg::*;
(
    input logic clk_i,
    input logic rst_i,

    // The registers
    input  logic         start_i,       // held until go_o
    input  logic         soft_reset_i,
    output logic         running_o,
    output logic         resetting_o,
    output fault_e       fault_o,
    output logic   [1:0] fault_unit_o,

    // The core
    output logic         go_o,
    output logic         halt_o,      // start no more instructions and no more bursts
    output logic         core_rst_o,
    input  logic         empty_i,     // every instruction has retired
    input  logic         moving_i,
    input  logic         bus_idle_i,
    input  fault_e [3:0] fault_i      // of load, compute, store and fetch
);
  // Longer than fetch takes to deal everything that it has prefetched.
  localparam int LogPatience = 6;

  logic [LogPatience:0] still_q;

  assign go_o = start_i && !running_o && !halt_o && !core_rst_o;

  always_ff @(posedge clk_i) begin
    running_o <= go_o || (running_o && !empty_i && !halt_o);
    still_q   <= running_o && !moving_i && bus_idle_i ? still_q + 1'b1 : '0;

    // A register of its own, since the bus's arbiter looks at it.
    halt_o <= soft_reset_i || (!core_rst_o && (halt_o || still_q[LogPatience] || fault_i != '0));

    if (fault_o == FaultNone) begin
      if (still_q[LogPatience]) fault_o <= FaultDeadlock;
      for (int unit = 3; unit >= 0; unit--) begin
        if (fault_i[unit] != FaultNone) begin
          fault_o      <= fault_i[unit];
          fault_unit_o <= 2'(unit);
        end
      end
    end

    if (core_rst_o) begin
      resetting_o  <= 1'b0;
      running_o    <= 1'b0;
      fault_o      <= FaultNone;
      fault_unit_o <= '0;
    end
    if (soft_reset_i) resetting_o <= 1'b1;
  end

  // AXI has no way to cancel a burst, so a soft reset waits for those under way. The core powers
  // up in reset, so that its assertions hold from the very first cycle.
  initial core_rst_o = 1'b1;
  always @(posedge clk_i) core_rst_o <= rst_i || (resetting_o && bus_idle_i && !core_rst_o);

`ifdef VTA_ASSERT
  always_ff @(posedge clk_i) begin
    if (!core_rst_o) halts_for_a_reason : assert (halt_o == (resetting_o || fault_o != FaultNone));
  end
`endif
endmodule
