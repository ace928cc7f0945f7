#include "job/setup/data_reader.hpp"

#include <unistd.h>

#include <future>

#include "core/error.hpp"
#include "core/process.hpp"
#include "io/data/token_cache.hpp"
#include "job/child_process.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::string contents_of(const File& file) {
  std::string bytes(file.size(), '\0');
  file.read(0, bytes.data(), std::ssize(bytes));
  return bytes;
}

// The tokens are the user's data in another form, so neither other users nor git should get them.
void make_private_folder(const fs::path& folder) {
  try {
    fs::create_directories(folder);
    std::error_code unsupported;
    fs::permissions(folder, fs::perms::owner_all, unsupported);
    write_file(folder / ".gitignore", "*\n");
  } catch (const std::runtime_error& error) {
    throw InputError("cannot keep the job's tokens in output_dir: {}; free some space, or choose another",
                     error.what());
  }
}

}  // namespace

DataReader::DataReader(const JobRequest& request, fs::path scratch, fs::path cache)
    : request_(request), scratch_(std::move(scratch)), cache_(std::move(cache)) {}

DataReader::~DataReader() {
  if (!made_.empty()) remove_entries([&](const std::string& key) { return made_.contains(key); });
}

Classes DataReader::find_classes(const DatasetRequest& data, const std::vector<std::string>& model_labels,
                                 bool model_has_head) {
  if (cache_.empty()) return troupe::find_classes(data, model_labels, model_has_head);
  return ask({.request = data, .model_labels = model_labels, .model_has_head = model_has_head}).classes;
}

Dataset DataReader::read(const DatasetRequest& data) {
  if (cache_.empty()) return read_dataset(data, File::unnamed(scratch_));
  DataAnswer found = ask({.request = data});
  return {TokenStore(File(cache_ / (found.key + ".tokens"), File::Mode::read)), std::move(found.counts),
          RowPlaces::decode(found.places)};
}

void DataReader::keep_entries() {
  made_.clear();
  if (!cache_.empty()) remove_entries([&](const std::string& key) { return !used_.contains(key); });
}

DataAnswer DataReader::ask(DataQuestion question) {
  question.folder = cache_;
  question.program = request_.worker_program;
  make_private_folder(cache_);
  DataAnswer found = request_.reads_in_child ? ask_child(question) : answer(question);
  if (!found.error.empty()) throw InputError("{}", found.error);
  used_.insert(found.key);
  if (found.is_new) made_.insert(found.key);
  for (const std::string& warning : found.warnings) question.request.on_warning(warning);
  return found;
}

DataAnswer DataReader::ask_child(const DataQuestion& question) const {
  const File file = File::in_memory("a question about data");
  const std::string asked = question.encode();
  file.write(0, asked.data(), std::ssize(asked));
  std::vector<int> inherited = request_.held_by_ranks;
  inherited.push_back(file.descriptor());
  std::promise<std::string> failure;
  std::future<std::string> ended = failure.get_future();
  const ChildProcess child(
      {request_.worker_program, "read", std::to_string(file.descriptor()), std::to_string(::getpid())},
      request_.environment, inherited,
      [&](bool cleanly, std::string how) { failure.set_value(cleanly ? "" : std::move(how)); });
  const std::stop_callback on_stop(request_.stop, [&] { child.kill(); });
  const std::string how = ended.get();
  if (request_.stop.stop_requested()) throw JobStopped();
  if (!how.empty()) throw RunError("the process that read {} {}", question.request.name(), how);
  return DataAnswer::decode(contents_of(file));
}

void DataReader::remove_entries(const std::function<bool(const std::string&)>& is_unwanted) const {
  std::error_code error;
  for (fs::directory_iterator entry(cache_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code ignored;
    if (entry->path().has_extension() && is_unwanted(entry->path().stem())) fs::remove(*entry, ignored);
  }
}

void run_reader(const ReaderArguments& arguments) {
  tie_to_supervisor(arguments.supervisor);
  const File file = File::duplicate(arguments.descriptor, "a question about data");
  const std::string bytes = answer(DataQuestion::decode(contents_of(file))).encode();
  if (::ftruncate(file.descriptor(), 0) != 0) throw RunError("cannot answer: {}", system_reason());
  file.write(0, bytes.data(), std::ssize(bytes));
}

}  // namespace troupe
