// An implicit segment as compiled graphs, in the form that detail/newton.h drives.
#pragma once

#include "errors.h"
#include "iterate.h"
#include "krylov.h"

#include "neml2aot/detail/newton.h"

namespace neml2aot::core {

/// Calls the executor, with each graph's widths checked and the batch padded if it is static.
template <class Real>
struct Graphs {
  using T = Table<Real>;
  const Schedule& schedule;
  const Build& build;
  const neml2aot_executor& executor;

  T operator()(int graph, std::vector<const T*> inputs) const {
    if (graph < 0 || schedule.graphs[graph].inputs.size() != inputs.size())
      bad_artifact("the schedule in metadata.json names a wrong graph");
    const int64_t rows = inputs[0]->rows, sent = build.padded ? build.chunk : rows;
    // Padding repeats a real point, so that it makes no NaN.
    Rows padding(sent > rows ? sent : 0);
    for (size_t i = 0; i < padding.size(); ++i)
      padding[i] = std::min<int64_t>(i, rows - 1);
    std::vector<T> padded(inputs.size());
    std::vector<neml2aot_buffer> buffers;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i]->width != schedule.graphs[graph].inputs[i])
        bad_artifact("the schedule in metadata.json does not fit its graphs");
      if (sent > rows)
        inputs[i] = &(padded[i] = inputs[i]->take(padding));
      buffers.push_back(per_point(inputs[i]->data.data(), inputs[i]->width));
    }
    T output(sent, schedule.graphs[graph].output);
    const auto into = per_point(output.data.data(), output.width);
    neml2aot_error error{};
    if (executor.run(executor.context, graph, sent, buffers.data(), int32_t(buffers.size()), &into,
                     &error))
      throw Exception(NEML2AOT_FAILURE, build.files[graph].path + ": " + error.message);
    output.data.resize((output.rows = rows) * output.width);
    return output;
  }

  T operator()(int graph, std::vector<const T*> inputs, int64_t width) const {
    T output = (*this)(graph, std::move(inputs));
    if (output.width != width)
      bad_artifact("the schedule in metadata.json does not fit its graphs");
    return output;
  }
};

/// Works only on the points that are still iterating.
template <class Real>
struct GraphSystem : Iterate<Real> {
  using T = Table<Real>;
  using Iterate<Real>::u, Iterate<Real>::r, Iterate<Real>::du, Iterate<Real>::noise;

  const Graphs<Real>& run;
  const Step& step_;
  T g, margins = r, preconditioner{};
  Mask stale = Mask(true, u.rows);

  Lanes residual(const Mask& mask) {
    const int64_t n = u.width, parts = is_format_1() ? 1 : step_.branches < 0 ? 2 : 3;
    const Rows rows = rows_of(mask);
    const T at = u.take(rows), given = g.take(rows);
    const T found = rows.empty() ? T() : run(step_.graph, {&at, &given}, parts * n);
    T* const targets[] = {&r, &noise, &margins};
    for (size_t i = 0; i < rows.size(); ++i)
      for (int64_t part = 0; part < parts; ++part)
        std::copy_n(found[i] + part * n, n, (*targets[part])[rows[i]]);
    return r.dot(r);
  }

  bool is_format_1() const { return step_.unknown_tensors.empty(); }

  Lanes bound(const Mask& mask) {
    if (is_format_1())
      estimate_noise(mask);
    return Iterate<Real>::bound(mask);
  }

  /// Where the graph gives no bound, see what round-off in the unknowns does to r. Such a model was
  /// released with `abs_tol` as its floor, so that stays.
  void estimate_noise(const Mask& mask) {
    const T at = u, exact = r;
    for (const int64_t i : rows_of(mask))
      for (int64_t c = 0; c < u.width; ++c)
        u[i][c] += Real(std::sin(1.0 + c * c) * this->options.roundoff) * std::abs(u[i][c]);
    residual(mask);
    for (const int64_t i : rows_of(mask))
      for (int64_t c = 0; c < u.width; ++c)
        noise[i][c] = std::abs(r[i][c] - exact[i][c]) + Real(this->options.atol);
    u = at;
    r = exact;
  }

  Mask switch_branches(const Mask& mask) {
    Mask switched(false, u.rows);
    int64_t offset = 0;
    for (size_t k = 0; k < step_.reads.size() && step_.reads[k] != step_.branches; ++k)
      offset += run.schedule.sizes[step_.reads[k]];
    for (const int64_t i : offset < g.width && step_.branches >= 0 ? rows_of(mask) : Rows())
      for (int64_t c = 0; c < u.width; ++c)
        if (margins[i][c] < 0) {
          g[i][offset + c] = 1 - g[i][offset + c];
          switched[i] = stale[i] = true;
        }
    return switched;
  }

  /// A Krylov solver sees only the largest residuals, so its step proves nothing about the others.
  Mask is_small(double tolerance) {
    Mask small = Iterate<Real>::is_small(tolerance);
    if (!step_.krylov || is_format_1())
      return small;
    const T left = this->sizes(r, step_.residual_tensors);
    const T terms = this->sizes(noise, step_.residual_tensors);
    // The bounds are a sixteenth of `roundoff` times the terms.
    const double share = 16 * tolerance / this->options.roundoff;
    this->each(Mask(small),
               [&](int64_t at, int64_t i) { small[i] &= left.data[at] <= share * terms.data[at]; });
    return small;
  }

  void step(const Mask& mask) {
    const Rows rows = rows_of(mask);
    if (rows.empty())
      return;
    const T at = u.take(rows), given = g.take(rows), rhs = r.take(rows);
    if (step_.krylov) {
      du.put(rows, iterate(mask, rows, at, given, rhs));
    } else {
      const T a = run(step_.jacobian, {&at, &given});
      du.put(rows, run(step_.solve, {&a, &rhs}, u.width));
    }
  }

  /// The tangents of the unknowns, from those of the givens: a row holds all its directions.
  /// The first `input_directions` belong to inputs, which may have a solver of their own.
  T tangents(const Rows& rows, const T& given_tangents, int64_t directions,
             int64_t input_directions) const {
    const T at = u.take(rows), given = g.take(rows), dg = given_tangents.take(rows);
    const int64_t n = u.width;
    const T a = step_.jacobian < 0 ? T() : run(step_.jacobian, {&at, &given});
    if (!step_.input_krylov && !step_.parameter_krylov)
      return run(step_.tangent, {&at, &given, &dg, &a}, directions * n);

    T x = run(step_.tangent, {&at, &given, &dg}, directions * n), column(at.rows, n), prepared;
    for (int64_t k = 0; k < directions; ++k) {
      const auto& krylov = k < input_directions ? step_.input_krylov : step_.parameter_krylov;
      for (int64_t i = 0; i < at.rows; ++i)
        std::copy_n(x[i] + k * n, n, column[i]);
      if (krylov && krylov->setup >= 0 && (k == 0 || k == input_directions))
        prepared = run(krylov->setup, {&at, &given});
      column = krylov ? solve_closely(*krylov, at, given, prepared, column)
                      : run(step_.solve, {&a, &column}, n);
      for (int64_t i = 0; i < at.rows; ++i)
        std::copy_n(column[i], n, x[i] + k * n);
    }
    return x;
  }

  /// Solves A x = -rhs.
  KrylovSolve<Real> solve(const Krylov& options, const T& at, const T& given, const T& prepared,
                          const T& rhs) const {
    return {options, [&](const T& v) { return run(step_.matvec, {&at, &given, &v}, v.width); },
            [&](const T& v) {
              return options.apply < 0 ? v : run(options.apply, {&prepared, &v}, v.width);
            },
            rhs.scaled(Lanes(-1.0, rhs.rows))};
  }

  T iterate(const Mask& mask, const Rows& rows, const T& at, const T& given, const T& rhs) {
    const Krylov& options = *step_.krylov;
    if (const Rows old = rows_of(mask && stale); options.setup >= 0 && !old.empty()) {
      const T old_u = u.take(old), old_g = g.take(old), made = run(options.setup, {&old_u, &old_g});
      if (!preconditioner.rows)
        preconditioner = T(u.rows, made.width);
      preconditioner.put(old, made);
    }
    auto found =
        solve(options, at, given, options.setup < 0 ? T() : preconditioner.take(rows), rhs);
    for (size_t i = 0; i < rows.size(); ++i) {
      stale[rows[i]] =
          options.cache_strategy == "none" || (options.cache_strategy == "max_its" &&
                                               found.iterations[i] > options.cache_max_iterations);
      // A solver that got nowhere must not pass for a Newton step that has shrunk to round-off.
      if (found.open[i] && std::all_of(found.x[i], found.x[i] + u.width, [](Real x) { return !x; }))
        found.x[i][0] = NAN;
    }
    return found.x;
  }

  /// Newton forgives a loose linear solve; a tangent does not.
  T solve_closely(Krylov options, const T& at, const T& given, const T& prepared,
                  const T& rhs) const {
    options.atol = 0;
    options.rtol = std::min(options.rtol, sizeof(Real) == 8 ? 1e-10 : 1e-4);
    auto found = solve(options, at, given, prepared, rhs);
    for (const int64_t i : rows_of(found.open || !detail::is_finite(rhs.dot(rhs))))
      found.x[i][0] = NAN;
    return found.x;
  }
};

} // namespace neml2aot::core
