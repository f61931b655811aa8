// Runs NEFF files on a NeuronCore. libnrt is opened only when one is loaded.
#pragma once

#include "engines/engine.h"

namespace neml2aot::core {

/// `device` is "neuron", or "neuron:N" for core N.
std::unique_ptr<Engine> make_neuron_engine(const Metadata& metadata, const Build& build,
                                           const std::vector<std::string>& files,
                                           const std::string& device);

} // namespace neml2aot::core
