// Runs the schedule of compiled graphs, a cache-sized chunk of points at a time.
#include <utility>

#include "engines/engine.h"
#include "engines/graph_system.h"

#include "neml2aot/detail/solver/substeps.h"

namespace neml2aot::core {
namespace {

/// Where each differentiated input or parameter starts among the directions; -1 if it is not one.
struct Directions {
  std::vector<int64_t> first[2];
  int64_t of_inputs = 0, count = 0;

  explicit Directions(const Metadata& metadata) {
    for (const int side : {0, 1}) {
      const auto& sources = metadata.lists[side ? NEML2AOT_PARAMETERS : NEML2AOT_INPUTS];
      first[side].assign(sources.size(), -1);
      for (const auto& block : metadata.lists[NEML2AOT_INPUT_BLOCKS + side])
        first[side][block.wrt] = 0;
      of_inputs = count;
      for (size_t i = 0; i < sources.size(); ++i)
        if (first[side][i] == 0)
          first[side][i] = std::exchange(count, count + sources[i].size);
    }
  }
};

/// Values by slot, with `depth` rows for each point: one for values, one per direction for
/// tangents.
template <class Real>
class StateMap {
public:
  using T = Table<Real>;

  StateMap(const Schedule& schedule, int64_t points, int64_t depth)
      : sizes_(schedule.sizes), tables_(sizes_.size()), points_(points), depth_(depth) {}

  /// Zero until written.
  T& operator[](int slot) {
    if (!tables_[slot].rows)
      tables_[slot] = T(points_ * depth_, sizes_[slot]);
    return tables_[slot];
  }

  /// A row for each point. A graph with nothing to read still takes a column, to learn the batch.
  T pack(const Slots& slots) {
    T packed(points_, std::max<int64_t>(1, width(slots)));
    Real* to = packed.data.data();
    for (int64_t row = 0; row < points_ * depth_; ++row)
      for (const int slot : slots)
        to = std::copy_n((*this)[slot][row], sizes_[slot], to);
    return packed;
  }

  void unpack(const Slots& slots, const T& packed) {
    const Real* from = packed.data.data();
    for (int64_t row = 0; row < points_ * depth_; ++row)
      for (const int slot : slots) {
        std::copy_n(from, sizes_[slot], (*this)[slot][row]);
        from += sizes_[slot];
      }
  }

  int64_t width(const Slots& slots) const {
    int64_t total = 0;
    for (const int slot : slots)
      total += sizes_[slot];
    return total * depth_;
  }

private:
  const std::vector<int64_t>& sizes_;
  std::vector<T> tables_;
  int64_t points_, depth_;
};

/// By their files' indices.
using Kernels = std::map<int, std::unique_ptr<Engine>>;

template <class Real>
class Chunk {
public:
  using T = Table<Real>;

  Chunk(const Metadata& metadata, const Graphs<Real>& run, const Kernels& kernels,
        const detail::Job& job, const Directions& directions)
      : metadata_(metadata), schedule_(run.schedule), run_(run), kernels_(kernels), job_(job),
        directions_(directions), points_(job.end - job.begin), values_(schedule_, points_, 1),
        tangents_(schedule_, points_, directions.count), status_(0.0, points_) {}

  detail::Outcome evaluate() {
    load(schedule_.inputs, job_.inputs, directions_.first[0]);
    load(schedule_.parameters, job_.parameters, directions_.first[1]);
    for (const Step& step : schedule_.steps)
      if (step.kind == Step::implicit)
        solve(step);
      else if (step.kind == Step::kernel)
        kernel(step);
      else
        forward(step);
    // The second round overwrites the points that the first found wanting.
    store();
    if (status_.max() != 0)
      store();
    detail::Outcome outcome{};
    for (int64_t i = 0; i < points_; ++i) {
      if (job_.status)
        job_.status[job_.begin + i] = int32_t(status_[i]);
      if (status_[i] != 0)
        outcome.add({1, job_.begin + i, int32_t(status_[i])});
    }
    return outcome;
  }

private:
  Real& at(const neml2aot_buffer& buffer, int64_t i, int64_t c) const {
    return static_cast<Real*>(
        buffer.data)[(job_.begin + i) * buffer.point_stride + c * buffer.component_stride];
  }

  bool differentiates(const Step& step) const {
    return job_.mode != NEML2AOT_FORWARD && step.tangent >= 0;
  }

  void load(const Slots& slots, const neml2aot_buffer* buffers, const std::vector<int64_t>& first) {
    for (size_t k = 0; k < slots.size(); ++k) {
      T& to = values_[slots[k]];
      const bool seeded = job_.mode != NEML2AOT_FORWARD && first[k] >= 0;
      for (int64_t i = 0; i < points_; ++i)
        for (int64_t c = 0; c < to.width; ++c) {
          if (!std::isfinite(to[i][c] = at(buffers[k], i, c)))
            status_[i] = NEML2AOT_INPUT_NOT_FINITE;
          if (seeded)
            tangents_[slots[k]][i * directions_.count + first[k] + c][c] = 1;
        }
    }
  }

  void forward(const Step& step) {
    if (step.guard >= 0 && values_[step.guard].dot(values_[step.guard]).max() == 0)
      return;
    for (int trip = 0; trip < step.trips; ++trip) {
      const T x = values_.pack(step.reads);
      values_.unpack(step.writes, run_(step.graph, {&x}, values_.width(step.writes)));
      if (differentiates(step)) {
        const T dx = tangents_.pack(step.tangent_reads);
        const int64_t width = tangents_.width(step.tangent_writes);
        tangents_.unpack(step.tangent_writes, run_(step.tangent, {&x, &dx}, width));
      }
    }
  }

  std::vector<neml2aot_buffer> buffers(const Slots& slots) {
    std::vector<neml2aot_buffer> found;
    for (const int slot : slots)
      found.push_back(per_point(values_[slot][0], values_[slot].width));
    return found;
  }

  void kernel(const Step& step) {
    // Or its solve would replace the residuals that explain a failure.
    if (status_.min() != 0)
      return;
    const auto& blocks = step.blocks[job_.mode == NEML2AOT_PARAM_JACOBIAN];
    std::vector<T> matrices(blocks.size());
    std::vector<neml2aot_buffer> results(blocks.size());
    int32_t mode = NEML2AOT_FORWARD;
    for (size_t k = 0; k < blocks.size(); ++k)
      if (job_.mode != NEML2AOT_FORWARD && blocks[k]) {
        matrices[k] =
            T(points_, values_.width({blocks[k]->output}) * values_.width({blocks[k]->wrt}));
        results[k] = per_point(matrices[k][0], matrices[k].width);
        mode = NEML2AOT_JACOBIAN;
      }
    const auto inputs = buffers(step.reads), outputs = buffers(step.writes);
    std::vector<int32_t> codes(points_);
    kernels_.at(step.graph)
        ->run({mode, 0, points_, inputs.data(), nullptr, outputs.data(), nullptr, results.data(),
               codes.data(), job_.solvers + step.segment, job_.history, nullptr, nullptr});
    // What it takes for an input is a result of an earlier segment.
    for (int64_t i = 0; i < points_; ++i)
      if (codes[i] && status_[i] == 0)
        status_[i] = codes[i] == NEML2AOT_INPUT_NOT_FINITE || codes[i] == NEML2AOT_RESULT_NOT_FINITE
                         ? int(NEML2AOT_RESULT_NOT_FINITE)
                         : codes[i] + 256 * step.segment;
    for (size_t k = 0; k < blocks.size(); ++k)
      if (results[k].data)
        chain(matrices[k], tangents_[blocks[k]->wrt], tangents_[blocks[k]->output]);
  }

  /// Adds the matrix of each point times its tangents `dx` to `dy`.
  void chain(const T& matrices, const T& dx, T& dy) const {
    for (int64_t row = 0; row < dx.rows; ++row) {
      const Real* matrix = matrices[row / directions_.count];
      for (int64_t j = 0; j < dx.width; ++j)
        if (const Real along = dx[row][j]; along != 0)
          for (int64_t i = 0; i < dy.width; ++i)
            dy[row][i] += matrix[i * dx.width + j] * along;
    }
  }

  /// Writes the tangents of the masked points' unknowns into `slots`.
  void differentiate(const GraphSystem<Real>& system, const Mask& mask, const Slots& slots) {
    if (!differentiates(system.step_) || !detail::any(mask))
      return;
    const Rows rows = rows_of(mask);
    T du = tangents_.pack(slots);
    du.put(rows, system.tangents(rows, tangents_.pack(system.step_.tangent_reads),
                                 directions_.count, directions_.of_inputs));
    tangents_.unpack(slots, du);
  }

  struct Substepped : GraphSystem<Real> {
    Chunk& chunk;

    void stage(const Lanes& start, const Lanes& end) {
      T& span = chunk.values_[this->step_.span];
      for (int64_t i = 0; i < span.rows; ++i)
        span[i][0] = Real(start[i]), span[i][1] = Real(end[i]);
      this->g = chunk.values_.pack(this->step_.reads);
      this->root = this->u;
      this->firsts = T(span.rows, this->firsts.width);
      this->stale = true;
    }
    void accept(const Mask& mask) {
      chunk.differentiate(*this, mask, {this->step_.carry});
      chunk.values_[this->step_.carry].put(rows_of(mask), this->root.take(rows_of(mask)));
    }
    void restart(const Mask& mask) {
      this->u.put(rows_of(mask), chunk.values_[this->step_.carry].take(rows_of(mask)));
    }
  };

  void solve(const Step& step) {
    const auto& options = job_.solvers[step.segment];
    const Mask healthy = status_ == 0.0;
    const Iterate<Real> guess(values_.pack(step.guesses), step.unknowns);
    Substepped system{{guess, run_, step, options, values_.pack(step.reads)}, *this};
    Lanes reason;
    if (step.level) {
      values_.unpack({step.carry}, values_.pack(step.first_carry));
      if (differentiates(step))
        tangents_.unpack({step.carry}, tangents_.pack(step.first_carry));
      reason = detail::substep(system, step.level, healthy, [&](const Mask& points) {
        return system.solve(points, job_.history);
      });
      values_.unpack(step.writes, values_.pack({step.carry}));
      if (differentiates(step))
        tangents_.unpack(step.writes, tangents_.pack({step.carry}));
    } else {
      reason = system.solve(healthy, job_.history);
      values_.unpack(step.writes, system.root);
      differentiate(system, healthy && reason == 0.0, step.writes);
    }
    status_ = detail::select(reason != 0.0, reason + 256.0 * step.segment, status_);
  }

  template <class Source>
  void write(const neml2aot_buffer& to, int64_t rows, int64_t columns, Source source) {
    const bool once = to.point_stride == 0;
    if (!to.data || (once && job_.begin > 0))
      return;
    for (int64_t i = 0; i < (once ? 1 : points_); ++i)
      for (int64_t row = 0; row < rows; ++row)
        for (int64_t column = 0; column < columns; ++column) {
          const Real value = source(i, row, column);
          if (!std::isfinite(value) && status_[i] == 0)
            status_[i] = NEML2AOT_RESULT_NOT_FINITE;
          at(to, i, row * columns + column) = status_[i] == 0 || once ? value : Real(NAN);
        }
  }

  void store() {
    for (size_t k = 0; k < schedule_.outputs.size(); ++k) {
      const T& from = values_[schedule_.outputs[k]];
      write(job_.outputs[k], from.width, 1,
            [&](int64_t i, int64_t c, int64_t) { return from[i][c]; });
    }
    if (job_.mode == NEML2AOT_FORWARD)
      return;
    const int side = job_.mode == NEML2AOT_PARAM_JACOBIAN;
    const auto& blocks = metadata_.lists[NEML2AOT_INPUT_BLOCKS + side];
    for (size_t k = 0; k < blocks.size(); ++k) {
      const T& from = tangents_[schedule_.outputs[blocks[k].output]];
      const int64_t first = directions_.first[side][blocks[k].wrt];
      write(job_.results[k], from.width, blocks[k].size / from.width,
            [&](int64_t i, int64_t row, int64_t column) {
              return from[i * directions_.count + first + column][row];
            });
    }
  }

  const Metadata& metadata_;
  const Schedule& schedule_;
  const Graphs<Real>& run_;
  const Kernels& kernels_;
  const detail::Job& job_;
  const Directions& directions_;
  int64_t points_;
  StateMap<Real> values_, tangents_;
  Lanes status_;
};

template <class Real>
class GraphEngine : public Engine {
public:
  GraphEngine(const Metadata& metadata, const Build& build, const neml2aot_executor& executor,
              Kernels kernels)
      : metadata_(metadata), executor_(executor), graphs_{*build.schedule, build, executor_},
        kernels_(std::move(kernels)), directions_(metadata) {}

  bool has_mode(int32_t mode) const override { return mode <= NEML2AOT_PARAM_JACOBIAN; }
  int64_t grain() const override { return 0; }

  detail::Outcome consume(detail::Job& job) const override {
    detail::Outcome outcome{};
    for (const int64_t end = job.end; job.begin < end; job.begin = job.end) {
      job.end = std::min(end, job.begin + graphs_.build.chunk);
      outcome.add(Chunk<Real>(metadata_, graphs_, kernels_, job, directions_).evaluate());
    }
    return outcome;
  }

private:
  const Metadata& metadata_;
  neml2aot_executor executor_;
  Graphs<Real> graphs_;
  Kernels kernels_;
  Directions directions_;
};

} // namespace

std::unique_ptr<Engine> make_graph_engine(const Metadata& metadata, const Build& build,
                                          const std::vector<std::string>& files,
                                          const neml2aot_executor& executor) {
  for (size_t i = 0; i < build.schedule->graphs.size(); ++i) {
    neml2aot_error error{};
    if (executor.load(executor.context, int32_t(i), files[i].data(), files[i].size(), &error))
      bad_artifact(build.files[i].path + " cannot be loaded: " + error.message);
  }
  Kernels kernels;
  for (const Step& step : build.schedule->steps)
    if (step.kind == Step::kernel)
      kernels[step.graph] = make_kernel_engine(build, build.device, files, step.graph);
  if (build.dtype == "float32")
    return std::make_unique<GraphEngine<float>>(metadata, build, executor, std::move(kernels));
  return std::make_unique<GraphEngine<double>>(metadata, build, executor, std::move(kernels));
}

} // namespace neml2aot::core
