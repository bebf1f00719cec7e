// Runs programs through fsim's core without Python.
//
// Standard input holds what `standalone.py` writes: a design's table and then programs. Counts and
// numbers are text, and each run of bytes is raw after its size and a space.
#pragma once

#include <iostream>

#include "vtasim/fsim/core/run.h"

namespace vtasim::fsim {

template <class T>
T read() {
  T value{};
  std::cin >> value;
  return value;
}

inline std::vector<int8_t> read_bytes() {
  std::vector<int8_t> bytes(read<size_t>());
  std::cin.ignore().read(reinterpret_cast<char*>(bytes.data()), bytes.size());
  return bytes;
}

inline Design read_design() {
  std::ios::sync_with_stdio(false);
  Design::Table table;
  for (size_t left = read<size_t>(); left; --left) {
    const auto key = read<std::string>();
    table[key] = read<int64_t>();
  }
  return Design(table);
}

struct Program {
  std::vector<int8_t> insn;
  std::vector<std::pair<uint64_t, std::vector<int8_t>>> buffers;
};

inline Program read_program() {
  Program program{read_bytes(), {}};
  program.buffers.resize(read<size_t>());
  for (auto& [address, bytes] : program.buffers) address = read<uint64_t>(), bytes = read_bytes();
  return program;
}

struct TooLong {};

struct Outcome {
  std::string ending = "done";
  std::string memory;  // the buffers, end to end
};

inline Outcome run_once(Machine& machine, const std::vector<int8_t>& insn,
                        decltype(Program::buffers)& buffers, std::optional<uint64_t> seed,
                        void (*poll)(), Recording& recording) {
  std::vector<Segment> segments;
  for (auto& [address, bytes] : buffers) segments.push_back({address, bytes.size(), bytes.data()});
  machine.reset();
  Run run(machine, reinterpret_cast<const uint8_t*>(insn.data()),
          insn.size() / kInstructionBytes,
          {Dram(segments), Watchdog(poll), Tokens(TokenCounts{})}, seed);
  Outcome outcome;
  try {
    run.repeat(recording);
    for (const Unit unit : {kLoadUnit, kComputeUnit, kStoreUnit})
      if (run.order().head(unit) != Order::kNone && !run.order().obstacle(unit).empty())
        outcome.ending = "deadlock";
  } catch (const Fault&) {
    outcome.ending = "fault";
  } catch (const TooLong&) {
    outcome.ending = "long";
  }
  machine.settle();
  for (auto& [address, bytes] : buffers)
    outcome.memory.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return outcome;
}

// `poll` may throw TooLong. Of several runs in the same memory, the third and later are played.
inline Outcome run(Machine& machine, const Program& program, std::optional<uint64_t> seed,
                   void (*poll)(), int runs = 1) {
  auto buffers = program.buffers;
  Recording recording;
  Outcome outcome;
  while (runs--) {
    for (size_t at = 0; at < buffers.size(); ++at)
      std::copy_n(program.buffers[at].second.begin(), buffers[at].second.size(),
                  buffers[at].second.begin());
    outcome = run_once(machine, program.insn, buffers, seed, poll, recording);
  }
  return outcome;
}

}  // namespace vtasim::fsim
