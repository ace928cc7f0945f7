#include "actors/rank/broadcaster.hpp"

namespace troupe {
namespace {

constexpr int host_blocks = 3;
constexpr int device_buffers = 2;

}  // namespace

Broadcaster::Broadcaster(BatchLayout layout, Axis sequence, Link link, Device& device, Stream& copy_stream,
                         const Directory& directory)
    : layout_(std::move(layout)),
      sequence_(sequence),
      link_(link),
      copy_stream_(copy_stream),
      directory_(directory) {
  const auto allocate = [&](Memory memory) {
    return memory_.emplace_back(device.allocate(memory, DType::i32, layout_.elements(), "batches")).view();
  };
  for (int i = 0; i < host_blocks; ++i) empty_blocks_.push_back(allocate(Memory::host));
  for (int i = 0; i < device_buffers; ++i) free_buffers_.push_back({allocate(Memory::device)});
}

void Broadcaster::on(const message::Round& round) {
  if (!directory_.loader) to_receive_.add(round);
  to_deliver_.add(round);
  advance();
}

void Broadcaster::on(const message::FilledBlock& filled) { share(filled.block); }

void Broadcaster::on(const message::BlockShared& shared) {
  shared_blocks_.push_back(shared.block);
  advance();
}

void Broadcaster::on(const message::BlockCopied& copied) {
  empty_blocks_.push_back(copied.block);
  advance();
}

void Broadcaster::on(message::BatchDone done) {
  free_buffers_.push_back(std::move(done));
  advance();
}

void Broadcaster::advance() {
  while (directory_.loader && !empty_blocks_.empty())
    directory_.loader.send(message::EmptyBlock{*take(empty_blocks_)});
  for (; !to_receive_.empty() && !empty_blocks_.empty(); to_receive_.next()) share(*take(empty_blocks_));
  for (; !to_deliver_.empty() && !shared_blocks_.empty() && !free_buffers_.empty(); to_deliver_.next()) {
    verify(shared_blocks_.front());
    deliver(*take(shared_blocks_), *take(free_buffers_));
  }
}

void Broadcaster::share(View block) {
  if (link_.group == nullptr) return on(message::BlockShared{block});
  link_.group->enqueue(*link_.stream, Collective::broadcast(block));
  // Adding the callback before the stream's next call is enqueued keeps the blocks in order.
  directory_.when_done(*link_.stream, [&directory = directory_, block] {
    directory.broadcaster.send(message::BlockShared{block});
  });
}

void Broadcaster::verify(View block) const {
  const BatchHeader header = BatchLayout::header_of(block);
  const message::Round& round = to_deliver_.round();
  const auto refuse = [&](std::string_view flaw) {
    throw RunError("micro-batch {} of {} is not the one that the batch group's leader read: {}",
                   to_deliver_.micro_batch() + 1, round.name(), flaw);
  };
  const uint64_t checksum = BatchLayout::checksum_of(block);
  if (checksum != header.checksum)
    refuse(fmt::format("its checksum is {:016x}, not {:016x}", checksum, header.checksum));
  if (header.round != round.index || header.micro_batch != to_deliver_.micro_batch())
    refuse("it belongs elsewhere in the run");
}

void Broadcaster::deliver(View block, const message::BatchDone& done) {
  BatchHeader header = BatchLayout::header_of(block);
  BatchViews views = layout_.views(done.buffer, header.shape);
  const Range own = layout_.targets_among(block, sequence_.share_of(header.shape.tokens));
  views.target_tokens = views.target_tokens.row_range(own);
  views.labels = views.labels.row_range(own);
  views.target_keys = views.target_keys.row_range(own);
  views.columns = views.columns.row_range(own);
  views.values = views.values.row_range(own);
  if (views.target_documents.present()) views.target_documents = views.target_documents.row_range(own);
  views.first_target = own.begin;
  header.shape.targets = own.size();

  copy_stream_.wait_all(done.fences);
  copy_stream_.copy(block, done.buffer);
  directory_.compute.send(message::BatchReady{done.buffer, header, views, {copy_stream_.record()}});
  directory_.when_done(copy_stream_, [&directory = directory_, block] {
    directory.broadcaster.send(message::BlockCopied{block});
  });
}

}  // namespace troupe
