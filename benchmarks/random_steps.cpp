// For random_steps.py: one step of a von Mises material by bisection, and a loop over a UMAT.
#include <cmath>
#include <cstdint>

namespace {

// In the order of CONSTANTS in random_steps.py.
struct Material {
  double E, nu, yield_stress, Q, b, C1, gamma1, M, m, C2, gamma2, K, n, A;
};

// Tensors are in Mandel form.
struct State {
  double p, plastic[6], a1[6], a2[6];
};

enum Law { none, norton, sine };

double dot(const double* x, const double* y) {
  double sum = 0;
  for (int i = 0; i < 6; ++i)
    sum += x[i] * y[i];
  return sum;
}

/// The zero of a function that is positive at 0 and negative at `high`.
template <class Function>
double bisect(double high, Function function) {
  double low = 0;
  for (int i = 0; i < 48; ++i)
    (function((low + high) / 2) > 0 ? low : high) = (low + high) / 2;
  return (low + high) / 2;
}

/// A back stress ends at theta (X + 2/3 C dp N), so N lies along trial - sum(theta X).
void step(const Material& c, Law law, bool recovers, const double* strain, double dt,
          const State& old, double* stress) {
  const double G = c.E / (2 + 2 * c.nu), trace = strain[0] + strain[1] + strain[2];
  double trial[6], X1[6], X2[6], N[6], theta1 = 1;
  for (int i = 0; i < 6; ++i) {
    trial[i] = 2 * G * (strain[i] - (i < 3 ? trace / 3 : 0) - old.plastic[i]);
    X1[i] = 2 * c.C1 * old.a1[i] / 3;
    X2[i] = 2 * c.C2 * old.a2[i] / 3;
  }
  const auto excess = [&](double dp) {
    const double theta2 = 1 / (1 + c.gamma2 * dp);
    const auto set_normal = [&](double theta) {
      for (int i = 0; i < 6; ++i)
        N[i] = trial[i] - theta * X1[i] - theta2 * X2[i];
      const double size = std::sqrt(1.5 * dot(N, N));
      for (double& x : N)
        x *= size > 0 ? 1.5 / size : 0;
      return size;
    };
    const auto shortfall = [&](double theta) {
      set_normal(theta);
      double X[6];
      for (int i = 0; i < 6; ++i)
        X[i] = theta * (X1[i] + 2 * c.C1 * dp * N[i] / 3);
      const double recovery = dt * std::pow(1.5 * dot(X, X) / (c.M * c.M), (c.m - 1) / 2) / c.M;
      return 1 - theta * (1 + c.gamma1 * dp + recovery);
    };
    theta1 = recovers ? bisect(1, shortfall) : 1 / (1 + c.gamma1 * dp);
    const double root = law == none ? 0 : std::pow(dp / (dt * c.A), 1 / c.n);
    return set_normal(theta1) - (3 * G + theta1 * c.C1 + theta2 * c.C2) * dp - c.yield_stress +
           c.Q * std::expm1(-c.b * (old.p + dp)) - c.K * (law == sine ? std::asinh(root) : root);
  };
  const auto size = [](const double* x) { return std::sqrt(1.5 * dot(x, x)); };
  const double dp = excess(0) > 0 ? bisect((size(trial) + size(X1) + size(X2)) / G, excess) : 0;
  for (int i = 0; i < 6; ++i)
    stress[i] = trial[i] - 2 * G * dp * N[i] + (i < 3 ? c.E / (3 - 6 * c.nu) * trace : 0);
}

} // namespace

extern "C" void bisection(int64_t points, int64_t law, int64_t recovers, const Material* materials,
                          const double* strain, const double* dt, const State* old,
                          double* stress) {
  for (int64_t i = 0; i < points; ++i)
    step(materials[i], Law(law), recovers, strain + 6 * i, dt[i], old[i], stress + 6 * i);
}

/// Each argument of a UMAT is a pointer. Those that differ by point have a stride, in bytes.
extern "C" void each_point(int64_t points, void (*umat)(...), char* const* first,
                           const int64_t* strides) {
  for (int64_t i = 0; i < points; ++i) {
    const auto at = [&](int k) { return first[k] + i * strides[k]; };
    umat(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10), at(11),
         at(12), at(13), at(14), at(15), at(16), at(17), at(18), at(19), at(20), at(21), at(22),
         at(23), at(24), at(25), at(26), at(27), at(28), at(29), at(30), at(31), at(32), at(33),
         at(34), at(35), at(36));
  }
}
