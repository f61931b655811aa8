#include "history/balance.h"

#include <cmath>
#include <cstdio>

namespace neml2aot::core::history {
namespace {

// Shares of the strain, for a step. Newton goes on to take its last step, and Broyden does not.
constexpr double newton_tolerance = 4e-11, secant_tolerance = 1e-12;
// The model's own solver may leave this share of the stress as noise, below which no step can help.
constexpr double slack = 1e-6;
// The round-off of a stress, as a share of the stiffness times the strain.
constexpr double noise_share = 1e-11;
constexpr int most_secant_evaluations = 10, most_newton_evaluations = 60, most_marches = 120;

bool is_like(const Vector& step, const Vector& last) {
  return 4 * (step - last).squaredNorm() <= step.squaredNorm();
}

} // namespace

bool Secant::guess(uint8_t control, const Vector& last_strain, const Vector& target,
                   double* strain) {
  if (control != control_.bits)
    control_ = Control(control), stiffness_ = 0, known_ = 0;
  Vector x = six(strain) + control_.mask.cwiseProduct(last_strain);
  const Vector strain_step = x - last_strain, stress_step = target - target_;
  if (!is_like(strain_step, strain_step_) || !is_like(stress_step, stress_step_))
    known_ = 0;
  strain_step_ = strain_step, stress_step_ = stress_step, target_ = target;
  size_ = x.norm();
  evaluations_ = 0;
  if (known_)
    x += left_;
  double larger = INFINITY;
  for (int k = 0; k < known_; ++k) {
    const double size = differences_.col(k).squaredNorm();
    if (size >= larger)
      break;
    x += differences_.col(k);
    larger = size;
  }
  six(strain) = x;
  return stiffness_ > 0;
}

Secant::Verdict Secant::judge(const Vector& stress, double* strain) {
  const Vector residual = control_.mask.cwiseProduct(stress - target_);
  // Sizes are taken at the start, or any residual would pass once the strain had run away.
  if (!evaluations_)
    goal_ = noise_share * stiffness_ * size_ + slack * (stress.norm() + target_.norm());
  Vector step = -(inverse_ * residual);
  const double missed = residual.norm(),
               limit = secant_tolerance * std::max(size_, six(strain).norm());
  if (step.squaredNorm() <= limit * limit && missed <= std::min(goal_, stiffness_ * limit)) {
    step_ = step;
    return balanced;
  }
  if (evaluations_) {
    if (!(missed * missed < residual_.squaredNorm()) || evaluations_ == most_secant_evaluations)
      return lost;
    const Vector weights = inverse_.transpose() * step_;
    const double scale = 1 / step_.dot(step_ - step);
    inverse_.noalias() += (scale * step) * weights.transpose();
    step *= scale * step_.squaredNorm();
  }
  if (!std::isfinite(step.sum()))
    return lost;
  ++evaluations_;
  residual_ = residual, step_ = step;
  six(strain) += step;
  return again;
}

void Secant::accept(const Vector& change) {
  Vector next = control_.mask.cwiseProduct(change + step_ - left_);
  left_ = control_.mask.cwiseProduct(step_);
  known_ = std::min(known_ + 1, orders);
  for (int k = 0; k < known_; ++k) {
    const Vector higher = next - differences_.col(k);
    differences_.col(k) = next;
    next = higher;
  }
}

void Secant::learn(const Control& control, const Matrix& inverse, double stiffness) {
  control_ = control, inverse_ = inverse, stiffness_ = stiffness, step_.setZero();
}

Balancer::Balancer(const Plan& plan)
    : plan_(plan), forward_(plan, NEML2AOT_FORWARD), tangent_(plan, NEML2AOT_JVP),
      outputs_(plan.strain < 0 ? 0 : 6 * plan.state_width) {}

bool Balancer::solve(double* row, const Control& control, const Vector& target, Secant& secant) {
  if (control.count) {
    const Vector start = six(row + plan_.slots[plan_.strain].offset);
    if (!iterate(row, control, target, secant) &&
        !(march(row, control, target, start) && iterate(row, control, target, secant)))
      return false;
  }
  forward_.aim(row, plan_.width, row, plan_.width);
  if (forward_.run(1))
    return true;
  reason = forward_.reason;
  return false;
}

/// Each free component is a point of one call, so that they share a pack.
bool Balancer::linearise(double* row, const Control& control, const Vector& target, Iterate& at) {
  Matrix seeds = Matrix::Zero(), columns, tangent = Matrix::Zero();
  for (int i = 0; i < control.count; ++i)
    seeds(control.free[i], i) = 1;
  six(row + plan_.slots[plan_.strain].offset) = at.strain;
  tangent_.aim(row, 0, outputs_.data(), plan_.state_width);
  tangent_.seeds[plan_.strain] = per_point(seeds.data(), 6);
  tangent_.results[plan_.stress - plan_.inputs] = per_point(columns.data(), 6);
  if (!tangent_.run(control.count))
    return false;
  for (int i = 0; i < control.count; ++i)
    tangent.col(control.free[i]) = columns.col(i);
  const Vector stress = six(outputs_.data() + plan_.slots[plan_.stress].offset),
               residual = control.mask.cwiseProduct(stress - target);
  at.tangent = tangent, at.excess = residual;
  at.inverse = control.inverse(tangent);
  at.step = -(at.inverse * residual);
  at.residual = residual.norm(), at.stress = stress.norm(), at.stiffness = tangent.norm();
  return true;
}

/// It halves its step until the residual falls, as it must where flow starts or ends.
bool Balancer::iterate(double* row, const Control& control, const Vector& target, Secant& secant) {
  double* strain = row + plan_.slots[plan_.strain].offset;
  Iterate best, trial;
  best.strain = six(strain);
  if (!linearise(row, control, target, best)) {
    reason = tangent_.reason;
    return false;
  }
  const double first = best.strain.norm(), noise = noise_share * best.stiffness * first,
               goal = noise + slack * (best.stress + target.norm());
  double share = 1;
  for (int evaluation = 0; evaluation < most_newton_evaluations; ++evaluation) {
    const bool stalled = share < 0.01, has_step = std::isfinite(best.step.sum());
    // The guess gives a size to a root of zero.
    const bool small = best.step.norm() <=
                       (stalled ? slack : newton_tolerance) * std::max(best.strain.norm(), first);
    if ((small && best.residual <= goal) || ((stalled || !has_step) && best.residual <= noise)) {
      six(strain) = small && !stalled ? Vector(best.strain + best.step) : best.strain;
      secant.learn(control, best.inverse, has_step ? best.stiffness : 0);
      return true;
    }
    if (!has_step)
      break;
    trial.strain = best.strain + share * best.step;
    if (linearise(row, control, target, trial) && trial.residual < best.residual &&
        std::isfinite(trial.step.sum()))
      best = trial, share = 1;
    else
      share /= 2;
  }
  char missed[32];
  std::snprintf(missed, sizeof missed, "%.3g", best.residual);
  six(strain) = best.strain;
  reason = std::string("no strain gives the prescribed stress: it is missed by ") + missed +
           ". The load may be more than the material can carry, or the step too large.";
  return false;
}

/// Crosses a plateau, on which the tangent gives no step, and leaves a strain near the root in
/// `row`.
///
/// This is pseudo-transient continuation: (tangent + viscosity) step = -residual, as if a dashpot
/// took the excess of the load. Its viscosity halves while the load still does work along the step,
/// so the steps double on a plateau and end at the first rise that carries the load.
bool Balancer::march(double* row, const Control& control, const Vector& target,
                     const Vector& start) {
  double* strain = row + plan_.slots[plan_.strain].offset;
  const Vector last = six(strain);
  Iterate at, trial;
  at.strain = start;
  if (linearise(row, control, target, at)) {
    const double goal = 1e-3 * at.residual;
    double viscosity = at.stiffness;
    // No small strain is beyond 1.
    for (int i = 0; i < most_marches && at.strain.norm() <= 1; ++i) {
      if (at.residual <= goal) {
        six(strain) = at.strain;
        return true;
      }
      const Vector step =
          -(control.inverse(at.tangent + viscosity * Matrix::Identity()) * at.excess);
      const double before = step.dot(at.excess);
      trial.strain = at.strain + step;
      if (before < 0 && !linearise(row, control, target, trial))
        break; // A shorter step of the history will do better.
      const bool is_taken = before < 0 && step.dot(trial.excess) < -before / 2;
      if (is_taken)
        at = trial;
      viscosity *= is_taken ? 0.5 : 4;
    }
  }
  six(strain) = last;
  return false;
}

} // namespace neml2aot::core::history
