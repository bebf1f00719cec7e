// The driver's ten functions, on vtasim's functional simulator. It is exact, and keeps no time.
#define VTA_DRIVER_WATCHES
#pragma GCC visibility push(default)
#include "drivers/driver.h"
#pragma GCC visibility pop

#include <cstdio>

#include "drivers/simulator_design.h"
#include "drivers/simulator_memory.h"
#include "vtasim/fsim/core/run.h"

// These compile in half the time as one unit. The kernels, which do the arithmetic, are apart.
#include "vtasim/fsim/core/data_path.cpp"
#include "vtasim/fsim/core/extensions.cpp"
#include "vtasim/fsim/core/machine.cpp"
#include "vtasim/fsim/core/meanings.cpp"
#include "vtasim/fsim/core/order.cpp"
#include "vtasim/fsim/core/plan.cpp"

// It would double the time that `make` takes.
const vtasim::fsim::Kernel* vtasim::fsim::vnni_kernel() { return nullptr; }

namespace vtasim::simulator {
namespace {

using std::to_string;

constexpr size_t kMessageBytes = 512;
thread_local char last_error[kMessageBytes];
// A function that has no result cannot fail, so the thread's next run fails in its place.
thread_local bool owes_failure = false;

// Gives whether `work` ended well. No exception may reach a caller in C.
template <class Work>
bool attempt(const char* function, Work work) noexcept {
  try {
    work();
    return true;
  } catch (const std::bad_alloc&) {
    std::snprintf(last_error, kMessageBytes, "%s: the host has too little memory", function);
  } catch (const std::exception& error) {
    std::snprintf(last_error, kMessageBytes, "%s: %s", function, error.what());
  }
  return false;
}

const Design& design() {
  static const Design known = [] {
    Design::Table table;
    for (size_t at = 0; at < vta_design_fact_count; ++at)
      table[vta_design_facts[at].name] = vta_design_facts[at].value;
    return Design(table);
  }();
  return known;
}

// It is never destroyed, since a caller may free its blocks while the process ends.
Memory& memory() {
  const auto& sizes = design().element_bytes;
  static Memory* const only = new Memory(*std::max_element(std::begin(sizes), std::end(sizes)));
  return *only;
}

const fsim::Kernel& fastest_kernel() {
  for (const fsim::Kernel* kernel : fsim::available_kernels())
    if (kernel->handles(design().batch, design().block)) return *kernel;
  return *fsim::portable_kernel();
}

// One instruction can take days. No device makes more than one step of a loop in a cycle.
void require_in_time(const uint8_t* instructions, uint32_t count, uint32_t wait_cycles) {
  if (wait_cycles == UINT32_MAX) return;  // A caller cannot ask for more.
  const Design& built = design();
  uint64_t steps = 0;
  for (uint32_t index = 0; index < count; ++index) {
    const Bits bits = Bits::at(instructions, index);
    if (built.common.opcode.get(bits) <= kStore) continue;
    const Instruction insn = decode(built, bits);
    if ((steps += insn.steps() + insn.row_elements()) > wait_cycles)
      throw std::runtime_error("instruction " + to_string(index) + " cannot finish within " +
                               to_string(wait_cycles) + " cycles; allow more");
  }
}

std::string describe_deadlock(const fsim::Order& order) {
  std::string text = "deadlock";
  for (const Unit unit : {kLoadUnit, kComputeUnit, kStoreUnit})
    if (order.head(unit) != fsim::Order::kNone)
      text += "; instruction " + to_string(order.head(unit)) + " " + order.obstacle(unit);
  return text + "; give each pop a push that can run before it";
}

// Scratchpads last from run to run, as on a board. Tokens that a run leaves over are dropped.
class Device {
 public:
  Device() : machine_(design(), fastest_kernel()) {
    machine_.meaning = [](uint32_t opcode, auto&, auto&) {
      throw fsim::Fault("has the ALU opcode " + to_string(opcode) +
                        ", whose meaning is in NumPy; run it with vtasim");
    };
  }

  void run(uint32_t address, uint32_t count, uint32_t wait_cycles) {
    const std::lock_guard lock(mutex_);
    const std::vector<Memory::Block> blocks = memory().blocks();
    std::vector<fsim::Segment> segments;
    for (const Memory::Block& block : blocks) segments.push_back(block.segment);
    fsim::Dram dram(std::move(segments));

    size_t hint = 0;
    const uint64_t bytes = uint64_t{count} * kInstructionBytes;
    const auto* instructions = reinterpret_cast<const uint8_t*>(dram.find(address, bytes, hint));
    if (!instructions || count >= fsim::Order::kNone)
      throw std::out_of_range(to_string(count) + " instructions at address " + to_string(address) +
                              " do not lie within an allocation");
    require_in_time(instructions, count, wait_cycles);

    struct Finally {
      fsim::Machine& machine;
      ~Finally() { machine.settle(); }
    } finally{machine_};
    fsim::Run run(machine_, instructions, count,
                  {std::move(dram), fsim::Watchdog([] {}), fsim::Tokens(fsim::TokenCounts{})},
                  std::nullopt);
    if (note) run.note_extremes();
    try {
      run.advance();
    } catch (const fsim::Fault& fault) {
      throw std::runtime_error("instruction " + to_string(run.latest()) + " " + fault.what());
    }
    if (!run.done()) throw std::runtime_error(describe_deadlock(run.order()));
    if (note)
      for (const auto& [instruction, counts] : run.extremes())
        note(context, instruction, counts.highest, counts.lowest);
  }

  VTAStoreNote* note = nullptr;
  void* context = nullptr;

 private:
  std::mutex mutex_;
  fsim::Machine machine_;
};

void copy(const char* function, void* to, const void* from, const void* on_device, size_t bytes) {
  if (!bytes) return;
  owes_failure |= !attempt(function, [&] {
    if (!to || !from) throw std::invalid_argument("a pointer is null");
    memory().locate(on_device, bytes);
    std::memmove(to, from, bytes);
  });
}

}  // namespace
}  // namespace vtasim::simulator

using namespace vtasim::simulator;

void* VTADeviceAlloc() {
  Device* device = nullptr;
  attempt(__func__, [&] { device = new Device(); });
  return device;
}

void VTADeviceFree(void* device) { delete static_cast<Device*>(device); }

int VTADeviceRun(void* device, uint32_t instructions, uint32_t count, uint32_t wait_cycles) {
  if (std::exchange(owes_failure, false)) return 1;
  return !attempt(__func__, [&] {
    if (!device) throw std::invalid_argument("the device is null; get one from VTADeviceAlloc");
    static_cast<Device*>(device)->run(instructions, count, wait_cycles);
  });
}

void* VTAMemAlloc(size_t bytes, int) {
  void* start = nullptr;
  attempt(__func__, [&] { start = memory().allocate(bytes); });
  return start;
}

void VTAMemFree(void* start) {
  if (start) owes_failure |= !attempt(__func__, [&] { memory().release(start); });
}

uint32_t VTAMemGetPhyAddr(void* start) {
  uint32_t address = 0;
  attempt(__func__, [&] { address = memory().locate(start, 0); });
  return address;
}

void VTAMemCopyFromHost(void* to, const void* from, size_t bytes) {
  copy(__func__, to, from, to, bytes);
}

void VTAMemCopyToHost(void* to, const void* from, size_t bytes) {
  copy(__func__, to, from, from, bytes);
}

// The simulator shares the host's caches.
void VTAFlushCache(void*, uint32_t, int) {}
void VTAInvalidateCache(void*, uint32_t, int) {}

void VTAWatchStores(void* device, VTAStoreNote* note, void* context) {
  static_cast<Device*>(device)->note = note;
  static_cast<Device*>(device)->context = context;
}

const char* VTALastError() { return last_error; }
