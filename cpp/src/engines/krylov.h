// Batched Krylov solvers, preconditioned on the right. Each row is a system with its own stop.
#pragma once

#include <functional>

#include "artifact/metadata.h"
#include "engines/table.h"

namespace neml2aot::core {

template <class Real>
struct KrylovSolve {
  using T = Table<Real>;
  using Operator = std::function<T(const T&)>;

  T x;
  Lanes iterations;
  Mask open; // the rows that have not met the tolerance

  KrylovSolve(const Krylov& options, Operator multiply, Operator precondition, const T& b)
      : x(b.rows, b.width), iterations(0.0, b.rows), options_(options), multiply_(multiply),
        precondition_(precondition), zero_(0.0, b.rows), one_(1.0, b.rows) {
    const Lanes size = norm(b), relative = options.rtol * size;
    goal_ = detail::select(relative > options.atol, relative, zero_ + options.atol);
    open = size > goal_;
    if (options.gmres)
      gmres(b);
    else
      bicgstab(b);
  }

private:
  static Lanes norm(const T& v) { return std::sqrt(v.dot(v)); }

  /// a / b in the rows of the mask, and 0 elsewhere or where the method has broken down.
  Lanes ratio(const Mask& mask, const Lanes& a, const Lanes& b) const {
    return detail::select(mask && b != 0.0, a / b, zero_);
  }

  void count(const Mask& mask) { iterations += detail::select(mask, one_, zero_); }

  /// Restarts from the true residual, which also decides whether a row has converged.
  T residual(const T& b) {
    T r = b;
    r.add(-one_, multiply_(x));
    open = open && norm(r) > goal_;
    return r;
  }

  Mask unfinished() const { return open && iterations < double(options_.max_iterations); }

  void gmres(const T& b) {
    const size_t most = std::min<int64_t>(options_.restart, b.width);
    for (T r = b; detail::any(unfinished()); r = residual(b)) {
      Mask active = unfinished();
      std::vector<Lanes> g{norm(r)}, cosine, sine;
      std::vector<T> basis{r.scaled(ratio(active, one_, g[0]))};
      std::vector<std::vector<Lanes>> columns; // of the Hessenberg matrix, rotated to triangular
      std::vector<Mask> used;
      for (size_t j = 0; j < most && detail::any(active); ++j) {
        T v = multiply_(precondition_(basis[j]));
        auto& h = columns.emplace_back();
        for (const T& earlier : basis) {
          h.push_back(v.dot(earlier));
          v.add(-h.back(), earlier);
        }
        const Lanes below = norm(v);
        for (size_t i = 0; i < j; ++i) {
          const Lanes upper = cosine[i] * h[i] + sine[i] * h[i + 1];
          h[i + 1] = cosine[i] * h[i + 1] - sine[i] * h[i];
          h[i] = upper;
        }
        const Lanes length = std::sqrt(h[j] * h[j] + below * below);
        cosine.push_back(ratio(active, h[j], length));
        sine.push_back(ratio(active, below, length));
        h[j] = length;
        g.push_back(-sine[j] * g[j]);
        g[j] *= cosine[j];
        used.push_back(active);
        count(active);
        active = active && unfinished() && std::abs(g[j + 1]) > goal_;
        basis.push_back(v.scaled(ratio(active, one_, below)));
      }
      T update(b.rows, b.width);
      for (size_t j = columns.size(); j--;) {
        const Lanes y = ratio(used[j], g[j], columns[j][j]);
        for (size_t i = 0; i < j; ++i)
          g[i] -= detail::select(used[j], columns[j][i] * y, zero_);
        update.add(y, basis[j]);
      }
      x.add(one_, precondition_(update));
    }
  }

  void bicgstab(const T& b) {
    for (T r = b; detail::any(unfinished()); r = residual(b)) {
      const T shadow = r;
      T p = r;
      Lanes rho = r.dot(r);
      for (Mask active = unfinished(); detail::any(active);) {
        const T y = precondition_(p), v = multiply_(y);
        const Lanes alpha = ratio(active, rho, shadow.dot(v));
        x.add(alpha, y);
        r.add(-alpha, v);
        const T z = precondition_(r), t = multiply_(z);
        const Lanes omega = ratio(active && norm(r) > goal_, t.dot(r), t.dot(t));
        x.add(omega, z);
        r.add(-omega, t);
        count(active);
        const Lanes next = shadow.dot(r), beta = ratio(active, next * alpha, rho * omega);
        active = active && unfinished() && norm(r) > goal_ && beta != 0.0;
        p.add(-omega, v);
        p = p.scaled(beta);
        p.add(one_, r);
        rho = next;
      }
    }
  }

  const Krylov& options_;
  Operator multiply_, precondition_;
  Lanes zero_, one_, goal_;
};

} // namespace neml2aot::core
