// The rigid rotation of state, which Abaqus leaves to a UMAT.
#pragma once

#include "neml2aot/hosts/point.h"

namespace neml2aot::detail {

class Rotation {
public:
  explicit Rotation(const double* column_major) {
    NEML2AOT_EACH
    for (int i = 0; i < 9; ++i)
      r[i % 3][i / 3] = column_major[i];
  }

  /// Turns one tensor, in the model's form.
  void turn(Kind kind, double* x) const {
    // A WR2 is held as its axial vector.
    if (kind == Kind::Vec || kind == Kind::WR2)
      turn_vector(x, 1);
    else if (kind == Kind::R2)
      turn_matrix(x);
    else if (kind == Kind::SR2)
      turn_symmetric(x);
    else if (kind == Kind::MRP)
      turn_orientation(x);
  }

private:
  double r[3][3];

  void turn_vector(double* x, int stride) const {
    const double old[3] = {x[0], x[stride], x[2 * stride]};
    for (int i = 0; i < 3; ++i)
      x[i * stride] = r[i][0] * old[0] + r[i][1] * old[1] + r[i][2] * old[2];
  }

  void turn_matrix(double* x) const {
    for (int column = 0; column < 3; ++column)
      turn_vector(x + column, 3);
    for (int row = 0; row < 3; ++row)
      turn_vector(x + 3 * row, 1);
  }

  void turn_symmetric(double* x) const {
    const double yz = x[3] / root2, xz = x[4] / root2, xy = x[5] / root2;
    double full[9] = {x[0], xy, xz, xy, x[1], yz, xz, yz, x[2]};
    turn_matrix(full);
    constexpr int places[6] = {0, 4, 8, 5, 2, 1};
    for (int i = 0; i < 6; ++i)
      x[i] = full[places[i]] * (i < 3 ? 1 : root2);
  }

  /// Multiplies quaternions, and returns the parameters of norm at most 1, which never blow up.
  void turn_orientation(double* x) const {
    // Each row of this matrix is a multiple of the rotation's quaternion. The longest is accurate.
    const double trace = r[0][0] + r[1][1] + r[2][2];
    double rows[4][4] = {{1 + trace}};
    int best = 0;
    for (int i = 0, j = 1, k = 2; i < 3; ++i, j = k, k = (k + 1) % 3) {
      rows[0][i + 1] = rows[i + 1][0] = r[k][j] - r[j][k];
      rows[i + 1][j + 1] = rows[j + 1][i + 1] = r[i][j] + r[j][i];
      rows[i + 1][i + 1] = 1 + 2 * r[i][i] - trace;
      best = rows[i + 1][i + 1] > rows[best][best] ? i + 1 : best;
    }
    const double a = rows[best][0], *u = rows[best] + 1;
    const double b = (1 - x[0] * x[0] - x[1] * x[1] - x[2] * x[2]) / 2;
    const double real = a * b - u[0] * x[0] - u[1] * x[1] - u[2] * x[2];
    double v[3];
    for (int i = 0, j = 1, k = 2; i < 3; ++i, j = k, k = (k + 1) % 3)
      v[i] = a * x[i] + b * u[i] + u[j] * x[k] - u[k] * x[j];
    const double length = std::sqrt(real * real + v[0] * v[0] + v[1] * v[1] + v[2] * v[2]);
    for (int i = 0; i < 3; ++i)
      x[i] = v[i] / (real + std::copysign(length, real));
  }
};

} // namespace neml2aot::detail
