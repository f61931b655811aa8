// The steps in which the graph engine calls its graphs.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace neml2aot::core {

using Slots = std::vector<int>;

struct Graph {
  std::vector<int64_t> inputs; // numbers per point
  int64_t output;
};

struct Krylov {
  bool gmres;
  int restart, max_iterations, cache_max_iterations;
  double atol, rtol;
  std::string cache_strategy;
  int setup = -1, apply = -1; // the preconditioner's graphs
};

/// The columns of a variable, which are cut into tensors of one size.
struct Unknown {
  int64_t begin, end, tensor;
  bool is_integrated, may_jump;
};

/// One step of the graph engine. Graph indices are -1 where a step has no such graph.
struct Step {
  enum Kind { forward, loop, implicit, kernel } kind;
  int segment;
  int graph; // the values, the loop's body, the residual, or the file of a kernel
  Slots reads, writes;

  int tangent = -1;
  Slots tangent_reads, tangent_writes;

  int trips = 1, guard = -1;

  Slots guesses;
  std::vector<Unknown> unknowns;
  // The size of each tensor of the residuals, which format 1 does not give.
  std::vector<int64_t> residual_tensors;
  // Where the Jacobian's graph has each number of the diagonal, if any variable is integrated.
  std::vector<int64_t> diagonal;
  int64_t overstresses = 0; // the last unknowns
  int branches = -1, share = -1;
  int bound = -1, jacobian = -1, solve = -1, matvec = -1;
  std::optional<Krylov> krylov, input_krylov, parameter_krylov;
  int level = 0, carry = -1, span = -1;
  Slots first_carry;

  /// A kernel's Jacobian, for the derivatives by inputs and for those by parameters. A block that
  /// these do not need is empty.
  struct Block {
    int output, wrt;
  };
  std::vector<std::optional<Block>> blocks[2];
};

struct Schedule {
  std::vector<int64_t> sizes; // by slot
  std::vector<Graph> graphs;
  Slots inputs, parameters, outputs;
  std::vector<Step> steps;
  size_t files = 0;
};

} // namespace neml2aot::core
