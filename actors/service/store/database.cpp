#include "actors/service/store/database.hpp"

#include <SQLiteCpp/SQLiteCpp.h>

#include "core/error.hpp"
#include "core/overloaded.hpp"

namespace troupe::service {
namespace {

// Only an operator's own connection, as for a backup, can be in the way.
constexpr int busy_milliseconds = 5000;

Database::Value value_in(const SQLite::Column& column) {
  if (column.isNull()) return {};
  if (column.isInteger()) return column.getInt64();
  return column.isFloat() ? Database::Value(column.getDouble()) : column.getString();
}

}  // namespace

Database::Database(std::filesystem::path path, Mode mode) : path_(std::move(path)), mode_(mode) {
  const int access =
      mode == Mode::read ? SQLite::OPEN_READONLY : SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE;
  naming_failures([&] {
    connection_ =
        std::make_unique<SQLite::Database>(path_.c_str(), access | SQLite::OPEN_NOMUTEX, busy_milliseconds);
  });
}

Database::~Database() = default;

std::vector<Database::Row> Database::run(const std::string& sql, const std::vector<Value>& arguments) {
  std::vector<Row> rows;
  naming_failures([&] {
    std::unique_ptr<SQLite::Statement>& statement = statements_[sql];
    if (!statement) statement = std::make_unique<SQLite::Statement>(*connection_, sql);
    // A statement holds its locks until it is reset.
    const std::shared_ptr<void> resetter(nullptr, [&](void*) { statement->tryReset(); });
    TROUPE_ASSERT(statement->getBindParameterCount() == std::ssize(arguments));
    for (int place = 1; place <= std::ssize(arguments); ++place) {
      std::visit(Overloaded{[&](std::monostate) { statement->bind(place); },
                            [&](const auto& value) { statement->bind(place, value); }},
                 arguments[place - 1]);
    }
    while (statement->executeStep()) {
      Row& row = rows.emplace_back();
      for (int column = 0; column < statement->getColumnCount(); ++column)
        row.values.push_back(value_in(statement->getColumn(column)));
    }
  });
  return rows;
}

void Database::script(const std::string& sql) {
  naming_failures([&] { connection_->exec(sql); });
}

void Database::transact(const std::function<void()>& body) {
  using Behavior = SQLite::TransactionBehavior;
  naming_failures([&] {
    SQLite::Transaction transaction(*connection_,
                                    mode_ == Mode::read ? Behavior::DEFERRED : Behavior::IMMEDIATE);
    body();
    transaction.commit();
  });
}

void Database::naming_failures(const std::function<void()>& body) const {
  try {
    body();
  } catch (const SQLite::Exception& failure) {
    throw RunError("cannot use the database {}: {}", path_.string(), failure.what());
  }
}

}  // namespace troupe::service
