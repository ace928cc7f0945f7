#include "comm/control/rank_protocol.hpp"

#include "comm/call_check.hpp"
#include "comm/control/wire.hpp"
#include "comm/cuda_entry.hpp"

MSGPACK_ADD_ENUM(troupe::TokenLoss::Kind)
MSGPACK_ADD_ENUM(troupe::control::TenantOrder::Kind)

namespace msgpack {
MSGPACK_API_VERSION_NAMESPACE(MSGPACK_DEFAULT_API_NS) {
  namespace adaptor {

  TROUPE_WIRE(RunningKernel, m.what, m.seconds);
  TROUPE_WIRE(Span, m.track, m.name, m.begin, m.end, m.size.shape, m.size.flops, m.size.bytes, m.enqueueing);
  TROUPE_WIRE(CudaSurvey, m.problem, m.driver, m.runtime, m.cublas, m.cudnn, m.nccl, m.gpus, m.has_no_gpu);
  TROUPE_WIRE(GroupSpec, m.name, m.members, m.index);
  TROUPE_WIRE(CallList::Call, m.group, m.text);
  TROUPE_WIRE(CallList, m.groups, m.calls);
  TROUPE_WIRE(control::Hello, );
  TROUPE_WIRE(control::PutKey, m.key, m.value);
  TROUPE_WIRE(control::GetKey, m.key, m.count);
  TROUPE_WIRE(control::Ready, m.weights, m.gradients, m.optimizer, m.buffers, m.activations, m.offloaded);
  TROUPE_WIRE(KernelTime, m.kind, m.work, m.seconds);
  TROUPE_WIRE(Pace, m.seconds, m.seconds_stopped, m.seconds_running, m.seconds_queued, m.kernels);
  TROUPE_WIRE(control::Pulse, m.calls, m.seconds_waited, m.kernel, m.moves_state, m.pieces_moved, m.pace);
  TROUPE_WIRE(control::StepDone, m.step, m.loss, m.grad_norm, m.learning_rate, m.tokens, m.seconds,
              m.loss_scale, m.skipped, m.aux_loss, m.expert_load, m.metrics);
  TROUPE_WIRE(control::Note, m.text, m.is_warning);
  TROUPE_WIRE(control::Trying, m.trial);
  TROUPE_WIRE(Metrics, m.accuracy, m.f1, m.f1_micro, m.mse, m.mae, m.pearson, m.preference_accuracy,
              m.preference_margin, m.reward, m.others);
  TROUPE_WIRE(control::EvaluationDone, m.step, m.loss, m.seconds, m.metrics, m.class_counts);
  TROUPE_WIRE(control::Predicted, m.round, m.classes, m.probabilities, m.values);
  TROUPE_WIRE(control::Completed, m.row, m.ids, m.is_whole);
  TROUPE_WIRE(control::ReferenceProgress, m.rows_done, m.rows);
  TROUPE_WIRE(control::Traced, m.spans);
  TROUPE_WIRE(control::Saving, m.save, m.updates);
  TROUPE_WIRE(control::Saved, m.save, m.pieces, m.error, m.seconds);
  TROUPE_WIRE(control::Paused, m.rounds_begun);
  TROUPE_WIRE(control::Finished, m.exported, m.slow_calls);
  TROUPE_WIRE(control::Failed, m.message, m.cause, m.step);
  TROUPE_WIRE(control::AdapterCounts, m.on_device, m.on_host, m.on_disk);
  TROUPE_WIRE(control::TenantResult, m.number, m.log_probabilities, m.drawn, m.gradient_norm, m.error,
              m.adapters);

  TROUPE_WIRE(control::Completing, m.max_length, m.stop_ids, m.streams);
  TROUPE_WIRE(control::Assignment, m.settings, m.model_folder, m.model_config, m.adapter, m.adapter_folder,
              m.model_files, m.adapter_files, m.new_head, m.export_folder, m.saving_folder, m.gradient_folder,
              m.threads, m.workload, m.resumption, m.stores, m.snapshot_buffers, m.snapshot_files,
              m.rows_are_fed, m.predicts, m.completing, m.gpu, m.transport, m.kernel_faults, m.address);
  TROUPE_WIRE(control::KeyValue, m.value, m.values);
  TROUPE_WIRE(control::Pause, );
  TROUPE_WIRE(control::StopAfter, m.rounds, m.finishes, m.snapshot);
  TROUPE_WIRE(control::TakeSnapshot, m.save);
  TROUPE_WIRE(control::AfterEvaluation, m.saves, m.stops);
  TROUPE_WIRE(control::Fed, m.rows);
  TROUPE_WIRE(control::Scored, m.id, m.advantages, m.metrics);
  TROUPE_WIRE(Range, m.begin, m.end);
  TROUPE_WIRE(CachePlace, m.pages, m.first, m.from_slot, m.to_slot);
  TROUPE_WIRE(Document, m.ids, m.targets, m.labels, m.key.state, m.values, m.first_position, m.cache);
  TROUPE_WIRE(GivenBatches, m.turns, m.samples);
  TROUPE_WIRE(TenantRows, m.adapter, m.tokens, m.targets, m.loss.kind, m.loss.clip_low, m.loss.clip_high,
              m.sampling.temperature, m.sampling.top_k, m.sampling.top_p);
  TROUPE_WIRE(LoraShape, m.rank, m.attention, m.mlp, m.head);
  TROUPE_WIRE(AdapterStart, m.shape, m.is_trained, m.seed, m.file, m.reads_moments, m.updates);
  TROUPE_WIRE(AdamStep, m.learning_rate, m.beta1, m.beta2, m.epsilon, m.weight_decay, m.max_norm);
  TROUPE_WIRE(control::TenantOrder, m.number, m.kind, m.batches, m.tenants, m.adapter, m.start, m.step,
              m.file);
  TROUPE_WIRE(control::Noted, );
  TROUPE_WIRE(control::Dismiss, );

  }  // namespace adaptor
}
}  // namespace msgpack

namespace troupe::control {

std::string encode(const Report& report) { return encode_frame(report); }
std::string encode(const Order& order) { return encode_frame(order); }
std::string encode(const CudaSurvey& survey) { return encode_frame(std::variant<CudaSurvey>(survey)); }
std::string encode(const CallList& calls) { return encode_frame(std::variant<CallList>(calls)); }

CallList decode_calls(std::string_view frame) {
  return std::get<0>(decode_frame<std::variant<CallList>>(frame));
}
CudaSurvey decode_survey(std::string_view frame) {
  return std::get<0>(decode_frame<std::variant<CudaSurvey>>(frame));
}
Report decode_report(std::string_view frame) { return decode_frame<Report>(frame); }
Order decode_order(std::string_view frame) { return decode_frame<Order>(frame); }

}  // namespace troupe::control
