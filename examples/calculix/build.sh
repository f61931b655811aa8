#!/bin/sh
# Builds CalculiX from Debian's source package, with a UMAT in place of its example.
#   build.sh UMAT.o FOLDER    makes FOLDER/ccx. A second run only links again.
# It needs deb-src entries for apt, and these packages:
#   dpkg-dev make gfortran libspooles-dev libarpack2-dev liblapack-dev
set -eu
umat=$(realpath "$1")
bridge=$(realpath "$(dirname "$0")/finite_strain.f90")
mkdir -p "$2"
cd "$2"
folder=$PWD
[ -d calculix-ccx-*/debian ] || apt-get source calculix-ccx
cd calculix-ccx-*/ccx_*/src
level=${OPTIMISE:--O2}
make FFLAGS="-w $level -fallow-argument-mismatch" \
  CFLAGS="-w $level -I/usr/include/spooles -DARCH=Linux -DSPOOLES -DARPACK -DMATRIXSTORAGE"
# What comes before the archive keeps out the archive's own UMAT and its bridge to one.
gfortran -O2 -o "$folder/ccx" ccx_*.o "$umat" "$bridge" ccx_*.a \
  -lspooles -larpack -llapack -lblas -fopenmp
