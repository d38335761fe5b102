#include "torchlap/attention/conformance.hpp"

#include <pybind11/functional.h>

#include "bindings.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/run/swap.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::python {
namespace {

using Names = std::vector<std::string>;

attention::Support support_of(const std::optional<Names>& dtypes,
                              std::vector<std::int64_t> head_dims, const Names& without) {
  attention::Support support{.head_dims = std::move(head_dims)};
  if (dtypes) {
    support.dtypes.resize(dtypes->size());
    std::ranges::transform(*dtypes, support.dtypes.begin(), parse_dtype);
  }
  for (const std::string& name : without) {
    support = attention::without(std::move(support), name);
  }
  return support;
}

attention::Conformance test_kernel(const Backend& backend, const std::string& device,
                                   const attention::Support& support, std::uint64_t seed,
                                   bool gradients, Names cases, std::int64_t max_failures,
                                   bool large, std::optional<double> tolerance, double budget) {
  const attention::ConformanceOptions options{.device = parse_device(device),
                                              .support = support,
                                              .seed = seed,
                                              .gradients = gradients,
                                              .cases = std::move(cases),
                                              .max_failures = max_failures,
                                              .before_case =
                                                  [](const std::string&) {
                                                    notice_signals();
                                                    throw_if_halted();
                                                  },
                                              .large = large,
                                              .tolerance = tolerance,
                                              .budget = Seconds(budget)};
  attention::Conformance result;
  without_gil([&] { result = torchlap::conform(backend, options); });
  return result;
}

}  // namespace

void bind_conformance(py::module_& native) {
  using attention::Conformance;
  using attention::Failure;
  py::class_<attention::Support>(native, "Support").def(py::init(&support_of));
  py::class_<Failure>(native, "Failure")
      .def_readonly("check", &Failure::check)
      .def_readonly("found", &Failure::found)
      .def_readonly("shrunk", &Failure::shrunk)
      .def_readonly("detail", &Failure::detail)
      .def_readonly("cause", &Failure::cause)
      .def_readonly("error", &Failure::error)
      .def_readonly("claims", &Failure::claims);
  py::class_<Conformance>(native, "Conformance")
      .def_readonly("passed", &Conformance::passed)
      .def_readonly("skipped", &Conformance::skipped)
      .def_readonly("failures", &Conformance::failures)
      .def_readonly("not_run", &Conformance::not_run)
      .def_readonly("error", &Conformance::error)
      .def_property_readonly(
          "coverage",
          [](const Conformance& found) {
            const auto& [pairs, pairs_met, triples, triples_met] = found.coverage;
            return std::map<std::string, std::int64_t>{{"pairs", pairs},
                                                       {"pairs_met", pairs_met},
                                                       {"triples", triples},
                                                       {"triples_met", triples_met}};
          })
      .def("ok", &Conformance::ok)
      .def("to_string", &Conformance::to_string);
  native.def("conform", test_kernel);
  native.def("claim_names", attention::claim_names);
}

}  // namespace torchlap::python
