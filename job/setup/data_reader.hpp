// Reads a job's datasets: through the token cache if it has a folder for one, and in a process of its own if
// the request asks for that.
#pragma once

#include <sys/types.h>

#include <set>

#include "io/data/dataset.hpp"
#include "job/job_request.hpp"

namespace troupe {

struct DataAnswer;
struct DataQuestion;

class DataReader {
 public:
  // Without a `cache`, tokens go into unnamed files in `scratch`. The request must outlive this.
  DataReader(const JobRequest& request, std::filesystem::path scratch, std::filesystem::path cache);
  DataReader(const DataReader&) = delete;
  DataReader& operator=(const DataReader&) = delete;

  // Removes the cache entries that this reader made, unless keep_entries() was called.
  ~DataReader();

  // Both throw InputError.
  Classes find_classes(const DatasetRequest& data, const std::vector<std::string>& model_labels,
                       bool model_has_head);
  Dataset read(const DatasetRequest& data);

  // Call it once the job has passed its checks. Keeps the job's cache entries, and removes all others.
  void keep_entries();

 private:
  DataAnswer ask(DataQuestion question);
  DataAnswer ask_child(const DataQuestion& question) const;
  void remove_entries(const std::function<bool(const std::string& key)>& is_unwanted) const;

  const JobRequest& request_;
  const std::filesystem::path scratch_;
  const std::filesystem::path cache_;
  std::set<std::string> used_;
  std::set<std::string> made_;
};

// Arguments of the child process that reads the data.
struct ReaderArguments {
  int descriptor = 0;  // An open file with the DataQuestion, which the DataAnswer replaces.
  pid_t supervisor = 0;
};

void run_reader(const ReaderArguments& arguments);

}  // namespace troupe
