#include "torchlap/run/detail/callable.hpp"

#include <ATen/ATen.h>
#include <ATen/core/ivalue.h>
#include <fmt/format.h>

namespace torchlap::detail {
namespace {

class FunctionTrial : public Trial {
 public:
  FunctionTrial(const RunFunction& function, const Workload& workload)
      : function_(function), workload_(workload) {}
  Outputs run(Lap& lap) override { return function_(workload_, lap); }

 private:
  const RunFunction& function_;
  const Workload& workload_;
};

class FunctionPipeline : public Pipeline {
 public:
  explicit FunctionPipeline(RunFunction function) : function_(std::move(function)) {}
  std::unique_ptr<Trial> bind(const Cell& cell) override {
    return std::make_unique<FunctionTrial>(function_, cell.workload);
  }

 private:
  RunFunction function_;
};

}  // namespace

std::shared_ptr<Pipeline> pipeline_from(RunFunction run) {
  return std::make_shared<FunctionPipeline>(std::move(run));
}

at::Tensor text_tensor(std::string_view text) {
  return at::tensor(c10::ArrayRef(reinterpret_cast<const std::uint8_t*>(text.data()), text.size()));
}

at::Tensor numbers_tensor(const std::vector<std::int64_t>& numbers) {
  return at::tensor(numbers, at::kLong);
}
at::Tensor numbers_tensor(const std::vector<double>& numbers) {
  return at::tensor(numbers, at::kDouble);
}

void add_script_value(Outputs& outputs, const std::string& name, const c10::IValue& value) {
  if (value.isTensor()) {
    add_output(outputs, name, value.toTensor());
  } else if (value.isString()) {
    add_output(outputs, name, value.toStringView());
  } else if (value.isDouble()) {
    add_output(outputs, name, value.toDouble());
  } else if (value.isInt()) {
    add_output(outputs, name, value.toInt());
  } else if (value.isBool()) {
    add_output(outputs, name, value.toBool());
  } else if (value.isTuple()) {
    add_output(outputs, name, value.toTupleRef().elements().asArrayRef());
  } else if (value.isList()) {
    add_output(outputs, name, value.toListRef());
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      add_script_value(outputs, fmt::format("{}.{}", name, c10::str(entry.key())), entry.value());
    }
  }
}

}  // namespace torchlap::detail
