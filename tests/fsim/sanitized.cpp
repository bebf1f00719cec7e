// What the sanitizers watch. For each program it prints a line with one `ending:hash` per kernel,
// first without quirks and then with them. It cuts a long program short, unless it has the argument
// `--to-the-end`.
#include "tests/support/standalone.h"

using namespace vtasim;
using namespace vtasim::fsim;

int main(int count, char** arguments) {
  const bool is_patient = count > 1 && std::string(arguments[1]) == "--to-the-end";
  void (*const poll)() = is_patient ? +[] {} : +[] { throw TooLong(); };
  const Design design = read_design();
  std::vector<std::unique_ptr<Machine>> machines;
  for (const bool quirks : {false, true})
    for (const Kernel* kernel : available_kernels())
      if (kernel->handles(design.batch, design.block))
        machines.push_back(quirks ? make_pynq_machine(design, *kernel)
                                  : std::make_unique<Machine>(design, *kernel));

  for (int at = 0, programs = read<int>(); at < programs; ++at) {
    const Program program = read_program();
    const auto seed = at % 2 ? std::optional<uint64_t>(at / 2) : std::nullopt;
    for (auto& machine : machines) {
      const int runs = machine == machines[0] ? 3 : 1;
      const Outcome outcome = run(*machine, program, seed, poll, runs);
      std::cout << outcome.ending << ':' << std::hash<std::string>()(outcome.memory) << ' ';
    }
    std::cout << std::endl;
  }
}
