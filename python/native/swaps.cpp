#include <ATen/core/function_schema.h>
#include "bindings.hpp"
#include "context.hpp"
#include "torchlap/run/swap.hpp"

namespace torchlap::python {
namespace {

using detail::Decline;
using detail::Replacement;
using detail::Stack;
using detail::Tensors;

/// Takes a NotImplementedError as the reason for declining, which is far quicker than a C++
/// exception. Throws any other error.
Decline take_decline() {
  if (PyErr_ExceptionMatches(PyExc_NotImplementedError) == 0) {
    throw py::error_already_set();
  }
  const std::string reason = py::str(py::error_already_set().value());
  return reason.empty() ? "it raised NotImplementedError" : reason;
}

py::object argument_to_python(const c10::Argument& argument, const c10::IValue& value) {
  if (value.isInt()) {  // the dispatcher holds these as numbers
    const auto optional = argument.real_type()->cast<c10::OptionalType>();
    switch ((optional ? optional->getElementType() : argument.real_type())->kind()) {
      case c10::TypeKind::ScalarTypeType:
        return py::cast(value.toScalarType());
      case c10::TypeKind::MemoryFormatType:
        return py::cast(value.toMemoryFormat());
      case c10::TypeKind::LayoutType:
        return py::module_::import("torch").attr("strided");
      default:
        break;
    }
  }
  return to_python(value);
}

c10::IValue result_from_python(const c10::Argument& wanted, py::handle result) {
  switch (wanted.type()->kind()) {
    case c10::TypeKind::TensorType:
      return result.cast<at::Tensor>();
    case c10::TypeKind::ListType:
      return result.cast<Tensors>();
    case c10::TypeKind::BoolType:
      return result.cast<bool>();
    default:
      return py::isinstance<py::float_>(result) ? c10::IValue(result.cast<double>())
                                                : c10::IValue(result.cast<std::int64_t>());
  }
}

void take_results(const c10::FunctionSchema& schema, const py::object& returned, Stack& stack) {
  const std::vector<c10::Argument>& wanted = schema.returns();
  stack.clear();
  try {
    if (wanted.size() > 1 &&
        ((!py::isinstance<py::tuple>(returned) && !py::isinstance<py::list>(returned)) ||
         py::len(returned) != wanted.size())) {
      throw py::cast_error();
    }
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      stack.push_back(
          result_from_python(wanted[i], wanted.size() == 1 ? returned : returned[py::int_(i)]));
    }
  } catch (const py::cast_error&) {
    throw Error(c10::str("the swap returned a ", Py_TYPE(returned.ptr())->tp_name,
                         ", which is not the result of ", schema));
  }
}

/// `function` takes the operator's first `taken` arguments, by position.
detail::PlannedOperator operator_kernel(const c10::FunctionSchema& schema, py::object function,
                                        std::size_t taken) {
  return {[&schema, function = hold(std::move(function)), taken](Stack& stack) -> Decline {
    if (Decline decline = detail::require_defaults(schema, stack, taken)) {
      return decline;
    }
    throw_if_halted();
    return with_gil([&]() -> Decline {
      const py::tuple values(taken);
      for (std::size_t i = 0; i < taken; ++i) {
        values[i] = argument_to_python(schema.arguments()[i], stack[i]);
      }
      const auto returned =
          py::reinterpret_steal<py::object>(PyObject_Call(function->ptr(), values.ptr(), nullptr));
      if (!returned) {
        return take_decline();
      }
      take_results(schema, returned, stack);
      return std::nullopt;
    });
  }};
}

using detail::backend_of;

/// `bind` gives the function for a cell's parameters.
Backend operator_swap(const std::string& target, std::string name, py::function bind,
                      std::size_t taken, std::vector<std::string> parameters) {
  const auto plan = [&schema = detail::schema_of(target), bind = hold(std::move(bind)), taken](
                        const Stack& /*arguments*/, const Params& params) {
    return with_gil([&] { return operator_kernel(schema, (*bind)(params), taken); });
  };
  return backend_of({.target = target,
                     .name = std::move(name),
                     .plan = plan,
                     .parameters = std::move(parameters),
                     .kind = Replacement::Kind::of_operator});
}

/// A call of a module, which a `_module_swaps.ModuleCall` describes. It may outlive the GIL.
class ModuleInvocation final : public detail::Invocation {
 public:
  explicit ModuleInvocation(py::object call)
      : module_(call.attr("module").ptr()), call_(hold(std::move(call))) {}

  Decline run_swapped() override { return ask<Decline>("run_swapped"); }
  void run_original() override { ask<Decline>("run_original"); }
  Tensors outputs() const override { return ask<Tensors>("outputs"); }
  std::string settings() const override { return ask<std::string>("settings"); }
  std::int64_t own_weights() const override { return ask<std::int64_t>("own_weights"); }
  const void* callee() const override { return module_; }

  detail::LayerValues inputs() const override {
    detail::LayerValues values;
    for (auto& [name, tensor] : ask<std::vector<std::pair<std::string, at::Tensor>>>("inputs")) {
      values.push_back({std::move(name), std::move(tensor)});
    }
    return values;
  }

  std::optional<Tensors> repeat(Version version, const Tensors& inputs) const override {
    return version == Version::swapped
               ? ask<std::optional<Tensors>>("repeat_swapped", inputs)
               : ask<std::optional<Tensors>>("repeat_original", inputs, version == Version::wide);
  }

 private:
  template <class Result, class... Arguments>
  Result ask(const char* method, const Arguments&... arguments) const {
    return with_gil([&] { return call_->attr(method)(arguments...).template cast<Result>(); });
  }

  const void* module_;
  Held call_;
};

/// Python's name for a replacement, which lives as long as its backend.
struct ReplacementHandle {
  const Replacement* replacement;
};

/// `swap` is a `_module_swaps.ModuleSwap`.
Backend module_swap(std::string target, std::string name, py::object swap,
                    std::vector<std::string> parameters, py::handle owner) {
  const Held held = hold(std::move(swap));
  const auto install = [held](const Replacement& replacement, const Params& params,
                              Replacement::Routing routing) {
    return with_gil([&] {
      return enter(held->attr("installed")(ReplacementHandle{&replacement}, params, routing));
    });
  };
  const auto restore = [held](const detail::SavedInvocation& saved, const Params& params) {
    return with_gil([&]() -> std::unique_ptr<detail::Invocation> {
      Tensors tensors(saved.inputs.size());
      std::ranges::transform(saved.inputs, tensors.begin(), &detail::LayerValue::tensor);
      return std::make_unique<ModuleInvocation>(
          held->attr("restore")(saved.layer, saved.settings, tensors, params));
    });
  };
  return backend_of({.target = std::move(target),
                     .name = std::move(name),
                     .parameters = std::move(parameters),
                     .kind = Replacement::Kind::of_module,
                     .install = install,
                     .restore = restore,
                     .owner = owner.ptr()});
}

/// Each argument's name, and whether it has a default and can be given only by keyword.
std::vector<std::tuple<std::string, bool, bool>> operator_arguments(const std::string& name) {
  std::vector<std::tuple<std::string, bool, bool>> arguments;
  for (const c10::Argument& argument : detail::schema_of(name).arguments()) {
    arguments.emplace_back(argument.name(), argument.default_value().has_value(),
                           argument.kwarg_only());
  }
  return arguments;
}

std::vector<ReplacementHandle> handles_of(const std::vector<const Replacement*>& replacements) {
  std::vector<ReplacementHandle> handles(replacements.size());
  std::ranges::transform(replacements, handles.begin(),
                         [](const Replacement* one) { return ReplacementHandle{one}; });
  return handles;
}

}  // namespace

void bind_swaps(py::module_& native) {
  py::enum_<detail::SwapMode>(native, "SwapMode")
      .value("on", detail::SwapMode::on)
      .value("off", detail::SwapMode::off)
      .value("tracing", detail::SwapMode::tracing);
  py::enum_<Replacement::Routing>(native, "Routing")
      .value("watched", Replacement::Routing::watched)
      .value("direct", Replacement::Routing::direct)
      .value("original", Replacement::Routing::original);
  py::class_<ReplacementHandle>(native, "Replacement")
      .def("take",
           [](ReplacementHandle self, py::object call) {
             ModuleInvocation invocation(std::move(call));
             const py::gil_scoped_release released;  // or it would be held while waiting for a lock
             detail::take_call(*self.replacement, invocation);
           })
      .def("note_compiled_run",
           [](ReplacementHandle self) { detail::note_compiled_run(*self.replacement); });
  native.def("full_operator_name", detail::full_operator_name);
  native.def("operator_arguments", operator_arguments);
  native.def("operator_swap", operator_swap);
  native.def("module_swap", module_swap);
  native.def("exchange_swap_mode", detail::exchange_swap_mode);
  native.def("kernels_in_force", detail::kernels_in_force);
  native.def("traced_replacements", [] { return handles_of(detail::take_traced_replacements()); });
}

}  // namespace torchlap::python
