#include "pipeline.hpp"

#include <c10/util/ScopeExit.h>

#include "bindings.hpp"
#include "context.hpp"
#include "context_effect.hpp"
#include "lap.hpp"
#include "torchlap/calls/layer.hpp"
#include "torchlap/run/foreign_trial.hpp"

namespace torchlap::python {
namespace {

/// What Python may keep for longer than it is there.
template <class T>
struct Lent {
  const T& get() const {
    if (value == nullptr) {
      throw Error("this can be used only during the call that it was given to");
    }
    return *value;
  }

  const T* value = nullptr;
};

template <class T, class Work>
auto lend(const T& value, const Work& work) {
  const auto lent = std::make_shared<Lent<T>>(&value);
  const auto end = c10::make_scope_exit([&] { lent->value = nullptr; });
  return work(lent);
}

template <class T>
using LentClass = py::class_<Lent<T>, std::shared_ptr<Lent<T>>>;

/// A getter that copies.
template <class T, class Field>
auto field(Field T::* member) {
  return [member](const Lent<T>& lent) { return lent.get().*member; };
}

class PythonTrial : public ForeignTrial {
 public:
  /// Needs the GIL.
  PythonTrial(const py::object& adapter, ContextEffect effect)
      : effect_(std::move(effect)),
        work_(hold(adapter.attr("work"))),
        adapter_(hold(adapter)),
        to_outputs_(hold(adapter.attr("outputs"))),
        uses_lap_(adapter.attr("uses_lap").cast<bool>()),
        input_key_(adapter.attr("input_key").cast<std::string>()) {
    if (const py::object reset = adapter.attr("reset"); !reset.is_none()) {
      reset_ = hold(reset);
    }
    if (const py::object check = adapter.attr("check"); !check.is_none()) {
      check_ = check_of(check);
    }
  }

  void work(Lap& lap, std::int64_t calls) override {
    throw_if_halted();
    lap_ = &lap;
    with_gil([&] {
      const LapHandle::Loan loan(*handle_, lap);
      const auto run = [&] { *result_ = uses_lap_ ? (*work_)(*python_lap_) : (*work_)(calls); };
      detail::LayerWatcher* const watcher = detail::layer_watcher();
      if (watcher == nullptr) {
        run();
        return;
      }
      watcher->skip();
      const std::shared_ptr<void> watching = enter(adapter_->attr("modules_as_layers")());
      watcher->resume();
      run();
      watcher->skip();
    });
  }

  Outputs take_outputs() override {
    return with_gil(
        [&] { return (*to_outputs_)(std::exchange(*result_, py::none())).cast<Outputs>(); });
  }

  bool uses_lap() const override { return uses_lap_; }
  bool needs_reset() const override { return reset_ != nullptr; }
  std::string input_key() const override { return input_key_; }

  std::int64_t compilations() const override {
    return with_gil([&] { return adapter_->attr("compilations")().cast<std::int64_t>(); });
  }

  std::shared_ptr<void> without_compiling() override {
    return with_gil([&] { return enter(adapter_->attr("without_compiling")()); });
  }

  void call_empty_layers(std::int64_t count) override {
    with_gil([&] { adapter_->attr("call_empty_layers")(count); });
  }

  void reset() override {
    if (reset_) {
      with_gil([&] { (*reset_)(); });
    }
  }

  std::optional<std::string> check(const CheckContext& context) override {
    return check_ ? check_(context) : Trial::check(context);
  }

  void probe(const ProbeContext& context) override {
    if (const double bytes =
            with_gil([&] { return adapter_->attr("weight_bytes")().cast<double>(); });
        bytes > 0) {
      context.result.metrics["weight_bytes"] = {bytes, "bytes"};
    }
    context.result.packages = with_gil(
        [&] { return adapter_->attr("packages")().cast<std::map<std::string, std::string>>(); });
    effect_.probe(
        [&] {
          reset();
          work(*lap_, 1);
          with_gil([&] { *result_ = py::none(); });
        },
        context.result);
  }

 private:
  ContextEffect effect_;
  Held work_;
  Held adapter_;
  Held to_outputs_;
  Held reset_;
  Check check_;
  bool uses_lap_;
  std::string input_key_;
  /// The cell's, from the first run on.
  Lap* lap_ = nullptr;
  std::shared_ptr<LapHandle> handle_ = std::make_shared<LapHandle>();
  Held python_lap_ = hold(py::cast(handle_));
  Held result_ = hold(py::none());
};

class PythonPipeline : public Pipeline {
 public:
  explicit PythonPipeline(py::object adapter) : adapter_(hold(std::move(adapter))) {}

  void load(const LoadContext& context) override {
    std::vector<Workload> workloads(context.workloads.begin(), context.workloads.end());
    with_gil([&] {
      adapter_->attr("load")(context.device, context.dtype, context.seed, std::move(workloads));
    });
  }

  std::unique_ptr<Trial> bind(const Cell& cell) override {
    throw_if_halted();
    // Before any shared state of the user's, whose parameters would set the backends apart.
    const ContextEffect effect(cell);
    return with_gil([&] {
      const py::object adapter =
          lend(cell, [&](const auto& lent) { return adapter_->attr("bind")(lent); });
      return std::make_unique<PythonTrial>(adapter, effect);
    });
  }

 private:
  Held adapter_;
};

py::object shared_object(const Lent<Cell>& cell, const std::string& name,
                         const py::function& make) {
  return **cell.get().shared<Held>([&] { return hold(make()); }, name);
}

}  // namespace

std::shared_ptr<Pipeline> pipeline_of(py::object adapter) {
  return std::make_shared<PythonPipeline>(std::move(adapter));
}

Check check_of(py::object adapter) {
  return [adapter = hold(std::move(adapter))](const CheckContext& context) {
    return with_gil([&] {
      const auto lap = std::make_shared<LapHandle>();
      const LapHandle::Loan loan(*lap, context.lap);
      const py::object fault =
          lend(context, [&](const auto& lent) { return (*adapter)(lent, lap); });
      return fault.cast<std::optional<std::string>>();
    });
  };
}

void bind_pipeline(py::module_& native) {
  LentClass<Cell>(native, "Cell")
      .def_property_readonly("workload", field(&Cell::workload))
      .def_property_readonly("backend",
                             [](const Lent<Cell>& cell) { return cell.get().backend.name; })
      .def_property_readonly("device", field(&Cell::device))
      .def_property_readonly("dtype", field(&Cell::dtype))
      .def_property_readonly("seed", field(&Cell::seed))
      .def("shared", shared_object);
  using Context = Lent<CheckContext>;
  LentClass<CheckContext>(native, "CheckContext")
      .def_property_readonly("outputs", [](const Context& self) { return self.get().outputs; })
      .def_property_readonly("baseline", [](const Context& self) { return self.get().baseline; })
      .def_property_readonly("dtype", field(&CheckContext::dtype))
      .def_property_readonly("kernel_only", field(&CheckContext::kernel_only))
      .def_property_readonly("tolerance", field(&CheckContext::tolerance))
      .def("compare", [](const Context& self, const Outputs& actual, const Outputs& expected,
                         at::ScalarType precision) {
        return self.get().compare(actual, expected, precision);
      });
}

}  // namespace torchlap::python
