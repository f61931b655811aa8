// SUBROUTINE UMAT, for the generated `materials`. It is included once, after them.
#pragma once

#include "neml2aot/hosts/umat_call.h"

// Fortran also passes the length of CMNAME, last, which we need not declare.
#define NEML2AOT_UMAT(name)                                                                        \
  void name(double* stress, double* statev, double* ddsdde, double* sse, double* spd, double* scd, \
            double* /*rpl*/, double* ddsddt, double* /*drplde*/, double* /*drpldt*/,               \
            const double* stran, const double* dstran, const double* time, const double* dtime,    \
            const double* temp, const double* dtemp, const double* predef, const double* dpred,    \
            const char* cmname, const int* ndi, const int* nshr, const int* ntens,                 \
            const int* nstatv, const double* props, const int* nprops, const double* /*coords*/,   \
            const double* drot, double* pnewdt, const double* /*celent*/, const double* dfgrd0,    \
            const double* dfgrd1, const int* noel, const int* npt, const int* /*layer*/,           \
            const int* /*kspt*/, const int* kstep, const int* kinc) {                              \
    neml2aot::dispatch(materials, material_names,                                                  \
                       neml2aot::UmatCall{stress, statev, ddsdde, sse,    spd,   scd,              \
                                          ddsddt, pnewdt, stran,  dstran, time,  dtime,            \
                                          temp,   dtemp,  predef, dpred,  props, drot,             \
                                          dfgrd0, dfgrd1, cmname, ndi,    nshr,  ntens,            \
                                          nstatv, nprops, noel,   npt,    kstep, kinc});           \
  }

extern "C" {

// A user's own UMAT takes the place of ours, and can call ours by this name.
NEML2AOT_EXPORT NEML2AOT_UMAT(neml2aot_umat_)
#ifndef NEML2AOT_BESIDE
    NEML2AOT_EXPORT NEML2AOT_WEAK NEML2AOT_UMAT(umat_)
#endif

// Intel Fortran adds no underscore there.
#ifdef _WIN32
        NEML2AOT_EXPORT NEML2AOT_UMAT(neml2aot_umat)
#ifndef NEML2AOT_BESIDE
            NEML2AOT_EXPORT NEML2AOT_UMAT(umat)
#endif
#endif
}
