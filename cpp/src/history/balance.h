// Mixed control: finds the strain components at which the stress is prescribed instead.
#pragma once

#include "history/plan.h"

namespace neml2aot::core::history {

/// The usual way, which needs no tangent: a guess from the last steps, then Broyden's method with
/// the inverse that those steps left. It gives up as soon as the residual fails to fall.
class Secant {
public:
  enum Verdict { balanced, again, lost };

  /// Takes the prescribed strain, and fills in its free components. Returns false if it knows no
  /// inverse for this control.
  bool guess(uint8_t control, const Vector& last_strain, const Vector& target, double* strain);
  /// Takes the stress at `strain`, and may move that.
  Verdict judge(const Vector& stress, double* strain);
  /// The step has ended with this change of the strain.
  void accept(const Vector& change);
  void learn(const Control& control, const Matrix& inverse, double stiffness);
  void forget_path() { known_ = 0; }

private:
  static constexpr int orders = 6;

  Control control_;
  Matrix inverse_ = Matrix::Zero();
  double stiffness_ = 0;

  // The backward differences of the free strain, which hold while the load goes on as it did.
  int known_ = 0;
  Eigen::Matrix<double, 6, orders> differences_ = decltype(differences_)::Zero();
  // The step that was too small to take. Left out, it would be noise that the differences amplify.
  Vector left_ = Vector::Zero();
  Vector strain_step_ = Vector::Zero(), stress_step_ = Vector::Zero();

  Vector target_ = Vector::Zero(), residual_ = Vector::Zero(), step_ = Vector::Zero();
  int evaluations_ = 0;
  double size_ = 0, goal_ = 0;
};

/// The safe way, for one test: Newton's method with the model's tangent, from the last strain.
/// drivers/mixed_control.py follows the same rules.
class Balancer {
public:
  explicit Balancer(const Plan& plan);

  /// `row` has a step's inputs, and gets its outputs and its strain. Teaches `secant` the tangent.
  /// Returns false, with a `reason`, if it fails.
  bool solve(double* row, const Control& control, const Vector& target, Secant& secant);

  std::string reason;

private:
  struct Iterate {
    Vector strain, step, excess;
    Matrix tangent, inverse;
    double residual, stress, stiffness;
  };

  bool linearise(double* row, const Control& control, const Vector& target, Iterate& at);
  bool iterate(double* row, const Control& control, const Vector& target, Secant& secant);
  bool march(double* row, const Control& control, const Vector& target, const Vector& start);

  const Plan& plan_;
  Caller forward_, tangent_;
  std::vector<double> outputs_;
};

} // namespace neml2aot::core::history
