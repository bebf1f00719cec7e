// Runs programs on the kernel that its argument names, or else on the one that fsim would choose.
// It prints the kernel's name on a line, and then the memory that each program leaves.
#include "standalone.h"

using namespace vtasim;
using namespace vtasim::fsim;

int main(int argc, char** argv) {
  const Design design = read_design();
  for (const Kernel* kernel : available_kernels()) {
    if (argc > 1 && kernel->name != std::string(argv[1])) continue;
    if (!kernel->handles(design.batch, design.block)) continue;
    std::cout << kernel->name << '\n';
    Machine machine(design, *kernel);
    for (int left = read<int>(); left; --left) {
      const int runs = left % 2 ? 1 : 3;  // A third run plays a recording. A lone program runs once.
      const Outcome outcome = run(machine, read_program(), std::nullopt, [] {}, runs);
      if (outcome.ending != "done") return std::cerr << outcome.ending, 1;
      std::cout << outcome.memory;
    }
    return 0;
  }
  return std::cerr << "no such kernel", 1;
}
