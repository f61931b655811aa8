// The calls that MOOSE makes of NEML2. The arguments are the stub of hit/viscoplasticity.i, and the
// file and the leaf of a law that was written for NEML2.
#include <ATen/TensorOperators.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/zeros.h>
#include <mpi.h>

#include "../check.h"
#include "neml2/csrc/aoti/log.h"
#include "neml2/csrc/dispatchers/MPISimpleScheduler.h"
#include "neml2/csrc/dispatchers/factory.h"
#include "neml2/csrc/eager/load_model.h"

namespace {

namespace fs = std::filesystem;
using namespace neml2::aoti;
using Values = std::map<std::string, at::Tensor>;

/// The message, or nothing if `body` throws no such error.
template <class Error, class Body>
std::string thrown(Body body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

auto threads_alive() { return std::distance(fs::directory_iterator("/proc/self/task"), {}); }

std::shared_ptr<MPISimpleScheduler> scheduler(std::vector<std::string> devices, std::size_t rows) {
  const MPI_Comm world = MPI_COMM_WORLD;
  MPISimpleScheduler::Config config;
  config.devices = std::move(devices);
  config.batch_sizes = {rows};
  config.comm = &world;
  return std::make_shared<MPISimpleScheduler>(config);
}

/// One step of shear from rest, with a key that the model lacks.
Values step(const DispatchedModel& model, int64_t points, double shear) {
  Values inputs{{"temperature", at::zeros({points}, at::kDouble)}};
  for (std::size_t i = 0; i < model.input_names().size(); ++i) {
    std::vector<int64_t> shape = model.input_base_shapes()[i];
    shape.insert(shape.begin(), points);
    inputs[model.input_names()[i]] = at::zeros(shape, at::kDouble);
  }
  inputs.at("t").fill_(1);
  inputs.at("strain").select(1, 5).fill_(shear);
  return inputs;
}

void compiled(DispatchedModel model) {
  EXPECT(model.device() == at::kCPU && model.parameter_base_shapes().at("elasticity.E").empty());
  const at::Tensor E = at::linspace(1e5, 2e5, 10, at::kDouble), twice_G = E / 1.31;
  model.set_parameter("elasticity.E", E);
  Values inputs = step(model, 10, 1e-5);
  const auto [outputs, blocks] = model.jacobian(inputs);
  EXPECT(outputs.at("stress").select(1, 5).allclose(twice_G * 1e-5, 1e-12, 0));
  EXPECT(blocks.at("stress").at("strain").select(2, 5).select(1, 5).allclose(twice_G, 1e-12, 0));
  const at::Tensor by_E = model.param_jacobian(inputs).second.at("stress").at("elasticity.E");
  EXPECT((by_E.select(1, 5) * E).allclose(twice_G * 1e-5, 1e-12, 0));

  inputs.at("strain")[7].fill_(NAN);
  try {
    model.forward(inputs);
    EXPECT(!"a point has failed");
  } catch (const ConvergenceError& error) {
    EXPECT(error.recoverable() && error.converged_mask().sum().item<int>() == 9);
    EXPECT(!error.converged_mask()[7].item<bool>());
  }
  inputs.erase("strain");
  EXPECT(contains(thrown<FatalError>([&] { model.forward(inputs); }), "strain"));
  EXPECT(contains(thrown<FatalError>([&] { model.set_parameter("nu", E); }), "nu"));
}

void threads(const fs::path& stub) {
  const DispatchedModel model = load_model(stub, "model");
  const Values inputs = step(model, 20000, 0.01);
  const at::Tensor alone = model.forward(inputs).at("stress");
  at::set_num_threads(3);
  at::zeros({1 << 20}).sum(); // torch starts its own
  const auto before = threads_alive();
  EXPECT(model.forward(inputs).at("stress").equal(alone));
  EXPECT(threads_alive() == before + 2);
  at::set_num_threads(1);
}

void from_source(const std::string& file, const std::string& leaf) {
  std::string lines;
  log::set_sink([&](log::Level, const std::string& line) { lines += line; });
  log::set_default_level(log::Level::Info);
  neml2::eager::Model model(file, "norton", at::Device("cpu"), {leaf});
  log::reset_sink();
  log::reset_defaults();
  EXPECT(contains(lines, "[neml2:model  ][info] compiling [norton]"));

  EXPECT(model.input_names() == std::vector<std::string>{"stress"});
  model.set_parameter("norton.n", at::full({}, 2.0, at::kDouble));
  const at::Tensor stress = at::linspace(50, 200, 4, at::kDouble), rate = (stress / 100).pow(2);
  const auto [outputs, blocks] = model.jacobian({{"stress", stress}});
  EXPECT(outputs.at("rate").allclose(rate, 1e-13, 0));
  EXPECT(blocks.at("rate").at("stress").allclose(2 * rate / stress, 1e-13, 0));
  const auto by_parameter = model.param_jacobian({{"stress", stress}}).second;
  EXPECT(by_parameter.at("rate").at("norton.K").allclose(-2 * rate / 100, 1e-13, 0));

  EXPECT(contains(thrown<FatalError>([&] { neml2::eager::load_model(file, "nortn"); }), "norton"));
}

} // namespace

int main(int count, char** arguments) {
  MPI_Init(&count, &arguments);
  at::set_num_threads(1);
  const fs::path stub = arguments[1];
  compiled(load_model(stub, "model", scheduler({"cpu"}, 0)));
  compiled(DispatchedModel(stub.parent_path() / "model", scheduler({"cpu"}, 4)));
  EXPECT(contains(thrown<FatalError>([] { scheduler({"cuda:0", "cuda:1"}, 0); }), "1 ranks"));
  EXPECT(contains(thrown<FatalError>([] { load_model("absent.i", "model"); }), "absent.i"));
  threads(stub);
  from_source(arguments[2], arguments[3]);
  MPI_Finalize();
  return failed_checks != 0;
}
