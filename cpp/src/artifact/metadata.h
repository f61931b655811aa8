// metadata.json, checked and in plain structs. docs/artifacts.md describes the format.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "artifact/schedule.h"

#include "neml2aot/detail/abi/job.h"

namespace neml2aot::core {

constexpr int format_version = 3;

struct Variable {
  std::string name, type;
  std::vector<int64_t> shape;
  int32_t sub_batch_ndim = 0;
  bool has_sites = false; // its first axis can take another size
  int64_t size = 1;
  int32_t output = -1, wrt = -1, constant = 0; // of a block
  int32_t reduction = 0, reduction_axis = 0;
  std::vector<int64_t> batch_shape; // of a parameter's values
  std::vector<double> values;
  std::vector<double> initial; // of an output: its start, which repeats to fill it

  neml2aot_variable described() const {
    return {name.c_str(),   type.c_str(), shape.data(),  int32_t(shape.size()),
            sub_batch_ndim, size,         output,        wrt,
            constant,       reduction,    reduction_axis};
  }
};

struct SolverConfig {
  std::map<std::string, double> options;

  void set(const std::string& name, double value);
  detail::SolverOptions resolve(bool single_precision) const;
};

struct Segment {
  std::string name;
  std::optional<SolverConfig> solver;
};

struct File {
  std::string path;
  uint64_t size;
  uint32_t crc32;
};

/// The code for one device, dtype and engine. With a schedule, the files are its graphs and then
/// the kernels of its steps.
struct Build {
  std::string device, dtype, engine, cpu_target, version;
  int64_t chunk = 0;   // points for each call of a graph, at most
  bool padded = false; // and, if so, exactly
  std::vector<File> files;
  std::optional<Schedule> schedule;
};

struct Metadata {
  std::vector<Variable> lists[NEML2AOT_PARAMETER_BLOCKS + 1];
  int64_t sites = 0; // 0 if no variable has them
  std::optional<std::vector<int64_t>> pinned_batch;
  // The variable of each role, the kind of each load, and what each x~n was a step earlier.
  std::map<std::string, std::string> roles, loads, history;
  std::vector<Segment> segments;
  std::vector<Build> builds;
};

/// Gives the variables that have sites, and their blocks, this many. Their values are dropped.
void set_sites(Metadata& metadata, int64_t sites);

/// `name` is for messages.
Metadata parse_metadata(const std::string& name, const std::string& text);

} // namespace neml2aot::core
