#include "swapd/server/server.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/signal_set.hpp>
#include <asio/steady_timer.hpp>
#include <asio/thread_pool.hpp>
#include <csignal>
#include <deque>
#include <map>

#include "common/base/text.hpp"
#include "common/os/log.hpp"
#include "common/os/processes.hpp"
#include "common/protocol/wire.hpp"
#include "swapd/server/client_limits.hpp"

#ifndef SYS_pidfd_open  // the headers of glibc 2.28's time lack it
#define SYS_pidfd_open 434
#endif

namespace gpuswap {
namespace {

using Descriptor = asio::posix::stream_descriptor;

constexpr std::size_t max_backlog = 4096;  // frames that a peer has not read; a session has a handful
constexpr Duration accept_retry = 100ms;   // after running out of descriptors
constexpr Duration process_poll = 1s;      // where the kernel has no pidfd
constexpr int accepts_at_once = 64;
constexpr Bytes long_frame = 128_KiB;
constexpr std::size_t kept_buffer = 64 << 10;

// Nothing if there is no file, or if the kernel has no room to watch one more.
std::optional<Descriptor> watched(asio::io_context& io, Fd file) {
  Descriptor descriptor(io);
  asio::error_code failed;
  if (!file || descriptor.assign(file.get(), failed)) return std::nullopt;
  file.release();
  return descriptor;
}

// Time in which the thread was not running is no peer's fault.
Duration time_worked() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::uint64_t max_descriptors() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return files.rlim_cur;
}

}  // namespace

class Server::Loop {
 public:
  struct Outgoing {
    std::string bytes;
    Fd passed;

    [[nodiscard]] Bytes weight() const {
      return bytes_of(bytes.size()) + (passed ? ClientLimits::descriptor : 0_B);
    }
  };
  struct User;
  struct Client {
    Peer peer;
    Descriptor socket;
    std::optional<Descriptor> process;
    std::string received;
    Passed passed;
    std::deque<Outgoing> backlog;
    bool closing = false;
    ListenerId listener = 0;
    User* user = nullptr;  // null for those who could as well stop the daemon
    Bytes unsent;
    Bytes counted;  // against the user's limit
  };
  struct Listener {
    Descriptor socket;
    Peer like;
  };
  using ClientPtr = std::shared_ptr<Client>;
  struct User {
    ClientLimits client_limits{max_descriptors()};
    std::deque<ClientPtr> ready;  // they may have a whole message
    bool has_turn = false;        // one is coming
  };

  void run(Handler& handler) {
    handler_ = &handler;
    await_signal();
    settle_soon();
    io.run();
  }

  Result<ListenerId> listen(Fd socket, Peer like) {
    auto listener = watched(io, std::move(socket));
    if (!listener) return Error{"the kernel has no room to watch another socket"};
    const ListenerId id = ++last_listener_;
    listeners_.emplace(id, Listener{std::move(*listener), std::move(like)});
    asio::post(io, [this, id] { accept(id); });
    return id;
  }

  void stop_listening(ListenerId listener) {
    listeners_.erase(listener);
    for (const auto& [id, client] : clients_) {
      if (client->listener == listener) close(client);
    }
  }

  // One call serves all the events that are ready together.
  void settle_soon() {
    if (std::exchange(settling_, true)) return;
    asio::post(io, [this] {
      settling_ = false;
      settle_at(handler_->settle(Clock::now()));
    });
  }

  void settle_at(Instant due) {
    timer_.expires_at(due);
    timer_.async_wait([this](const asio::error_code& cancelled) {
      if (!cancelled) settle_soon();
    });
  }

  void after(Duration delay, std::function<void()> then) {
    auto timer = std::make_shared<asio::steady_timer>(io, delay);
    timer->async_wait([timer, then = std::move(then)](const asio::error_code&) { then(); });
  }

  ClientPtr find(PeerId peer) {
    const auto found = clients_.find(peer);
    return found == clients_.end() || found->second->closing ? nullptr : found->second;
  }

  void close(const ClientPtr& client) {
    if (std::exchange(client->closing, true)) return;
    asio::post(io, [this, client] {
      client->socket.close();
      client->process.reset();
      client->received = {};
      client->backlog.clear();
      if (User* user = client->user) {
        (void)user->client_limits.buffer(0_B - client->counted);
        user->client_limits.disconnect();
      }
      clients_.erase(client->peer.id);
      handler_->closed(client->peer.id);
      settle_soon();
    });
  }

  void flush(const ClientPtr& client) {
    while (!client->backlog.empty() && !client->closing) {
      Outgoing& next = client->backlog.front();
      const auto sent = send_some(client->socket.native_handle(), next.bytes, next.passed.get());
      if (!sent) return close(client);
      if (*sent == 0) {
        return client->socket.async_wait(Descriptor::wait_write, [this, client](const asio::error_code&) {
          flush(client);
          count_buffers(client);
        });
      }
      client->unsent -= next.weight();
      next.passed = Fd();
      next.bytes.erase(0, *sent);
      client->unsent += next.weight();
      if (next.bytes.empty()) client->backlog.pop_front();
    }
  }

  void send(PeerId peer, const Frame& frame, int passed) {
    if (find(peer)) send_encoded(peer, encode(frame), passed);
  }

  void send_encoded(PeerId peer, std::string bytes, int passed) {
    const ClientPtr client = find(peer);
    if (!client) return;
    if (client->backlog.size() >= max_backlog)
      return drop(client, Error{cat("it has left ", max_backlog, " messages unread")});
    client->backlog.push_back({std::move(bytes), Fd(passed < 0 ? -1 : fcntl(passed, F_DUPFD_CLOEXEC, 0))});
    if (passed >= 0 && !client->backlog.back().passed) return drop(client, system_error("passing a file"));
    client->unsent += client->backlog.back().weight();
    if (client->backlog.size() == 1) flush(client);
    count_buffers(client);
  }

  void reject(PeerId peer, RequestId request, const Error& error) {
    const ClientPtr client = find(peer);
    if (!client) return;
    complain(client->peer, client->user, error);
    send(peer, {request, to_reply(error)}, -1);
    close(client);
  }

  // The callback is given the descriptor.
  void keep_reading(const std::shared_ptr<Descriptor>& file, const std::function<void(int)>& read_some) {
    file->async_wait(Descriptor::wait_read, [this, file, read_some](const asio::error_code&) {
      read_some(file->native_handle());
      keep_reading(file, read_some);
    });
  }

  asio::io_context io{1};
  asio::thread_pool& worker(Queue queue) { return workers.at(static_cast<std::size_t>(queue)); }

  std::array<asio::thread_pool, 4> workers{asio::thread_pool{1}, asio::thread_pool{1}, asio::thread_pool{1},
                                           asio::thread_pool{1}};  // by Queue

 private:
  void await_signal() {
    signals_.async_wait([this](const asio::error_code&, int signal) {
      if (signal != SIGHUP) return io.stop();
      handler_->reload();
      settle_soon();
      await_signal();
    });
  }

  void accept(ListenerId id) {
    const auto known = listeners_.find(id);
    if (known == listeners_.end()) return;
    Descriptor& listener = known->second.socket;
    const auto again = [this, id](auto&&...) { accept(id); };
    for (int taken = 0; taken < accepts_at_once; ++taken) {
      Fd socket(accept4(listener.native_handle(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (!socket)
        return errno == EAGAIN ? listener.async_wait(Descriptor::wait_read, again)
                               : after(accept_retry, again);
      take_in(std::move(socket), id, known->second.like);
    }
    asio::post(io, again);
  }

  void take_in(Fd socket, ListenerId listener, Peer peer) {
    ucred credentials{};
    socklen_t length = sizeof credentials;
    if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &length) != 0) return;
    peer.id = ++last_peer_;
    peer.uid = credentials.uid;
    peer.pid = static_cast<std::uint64_t>(credentials.pid);
    auto watched_socket = watched(io, std::move(socket));
    if (!watched_socket) return;
    User* user = user_of(peer);
    if (const auto allowed = user != nullptr ? user->client_limits.connect() : Result<void>(); !allowed) {
      complain(peer, user, allowed.error());
      (void)send_some(watched_socket->native_handle(), encode({0, to_reply(allowed.error())}), -1);
      return;
    }
    const auto client = std::make_shared<Client>(
        Client{.peer = peer, .socket = std::move(*watched_socket), .listener = listener, .user = user});
    clients_.emplace(peer.id, client);
    await_input(client);
  }

  // The uids in a container say nothing, so all of a tenant's containers count as one user.
  User* user_of(const Peer& peer) {
    if (!peer.tenant.empty()) return &users_[{peer.tenant, 0}];
    return peer.admin || peer.uid == 0 || peer.uid == own_uid_ ? nullptr : &users_[{"", peer.uid}];
  }

  static void complain(const Peer& peer, User* user, const Error& error) {
    if (user == nullptr || user->client_limits.may_log(Clock::now()))
      log::warn(cat("closing the connection of pid ", peer.pid, ": ", error.message));
  }

  void drop(const ClientPtr& client, const Error& why) {
    complain(client->peer, client->user, why);
    close(client);
  }

  void count_buffers(const ClientPtr& client) {
    if (client->received.capacity() > client->received.size() * 2 + kept_buffer)
      client->received.shrink_to_fit();
    if (client->user == nullptr || client->closing) return;
    const Bytes held = bytes_of(client->received.size()) + client->unsent;
    const auto within = client->user->client_limits.buffer(held - std::exchange(client->counted, held));
    if (within) return;
    complain(client->peer, client->user, within.error());
    if (client->backlog.empty())
      (void)send_some(client->socket.native_handle(), encode({0, to_reply(within.error())}), -1);
    close(client);
  }

  void await_input(const ClientPtr& client) {
    count_buffers(client);
    client->socket.async_wait(Descriptor::wait_read,
                              [this, client](const asio::error_code&) { read(client); });
  }

  // Nothing more is read until all of this has been served.
  void read(const ClientPtr& client) {
    if (client->closing) return;
    if (!receive_some(client->socket.native_handle(), client->received, client->passed)) return close(client);
    // A hello that has lost its store would be taken for a new session's.
    if (client->passed.lost_one())
      return reject(client->peer.id, 0, Error{"the daemon has too many open files"});
    if (User* user = client->user) {
      count_buffers(client);
      user->ready.push_back(client);
      return queue_turn(*user);
    }
    while (serve_one(client)) {
    }
  }

  void queue_turn(User& user) {
    if (!user.ready.empty() && !std::exchange(user.has_turn, true))
      asio::post(io, [this, &user] { take_turn(user); });
  }

  void take_turn(User& user) {
    const Duration began = time_worked();
    Duration taken{};
    while (!user.ready.empty() && taken < ClientLimits::turn) {
      const bool more = serve_one(user.ready.front());
      taken = time_worked() - began;
      if (more && taken < ClientLimits::turn) continue;
      if (more) user.ready.push_back(user.ready.front());
      user.ready.pop_front();
    }
    const auto go_on = [this, &user] {
      user.has_turn = false;
      queue_turn(user);
    };
    const Duration backoff = ClientLimits::backoff_after(taken);
    return backoff == Duration() ? go_on() : after(backoff, go_on);
  }

  // Returns whether the client may have another message.
  bool serve_one(const ClientPtr& client) {
    if (client->closing) return false;
    if (client->peer.admin && length_of_whole_frame(client->received) > long_frame) {
      decode_off_loop(client);
      return false;
    }
    return serve(client,
                 take_frame(client->received, client->peer.admin ? max_reply_size : max_request_size));
  }

  // Nothing more is read from the client until this is done.
  void decode_off_loop(const ClientPtr& client) {
    asio::post(worker(Queue::admin), [this, client, bytes = std::exchange(client->received, {})]() mutable {
      auto frame = take_frame(bytes, max_reply_size);
      asio::post(io, [this, client, frame = std::move(frame), rest = std::move(bytes)] {
        client->received = rest;
        for (bool more = !client->closing && serve(client, frame); more;) more = serve_one(client);
      });
    });
  }

  bool serve(const ClientPtr& client, const Result<std::optional<Frame>>& frame) {
    if (!frame) reject(client->peer.id, 0, frame.error());
    if (frame && !*frame) await_input(client);
    if (!frame || !*frame) return false;
    const auto due = handler_->received(client->peer, **frame,
                                        takes_descriptor((*frame)->message) ? client->passed.take() : Fd());
    if (!due) settle_soon();
    if (due && *due < timer_.expiry()) settle_at(*due);
    return true;
  }

  Handler* handler_ = nullptr;
  std::map<ListenerId, Listener> listeners_;
  ListenerId last_listener_ = 0;
  asio::signal_set signals_{io, SIGTERM, SIGINT, SIGHUP};
  asio::steady_timer timer_{io};
  std::map<PeerId, ClientPtr> clients_;
  std::map<std::pair<std::string, std::uint32_t>, User> users_;  // by a container's tenant, or by uid
  const std::uint32_t own_uid_ = geteuid();
  PeerId last_peer_ = 0;
  bool settling_ = false;
};

Server::Server() : loop_(std::make_unique<Loop>()) {}
Server::~Server() = default;

Result<Server::ListenerId> Server::listen(Fd socket, Peer like) {
  return loop_->listen(std::move(socket), std::move(like));
}
void Server::stop_listening(ListenerId listener) { loop_->stop_listening(listener); }
void Server::post(std::function<void()> work) {
  asio::post(loop_->io, [loop = loop_.get(), work = std::move(work)] {
    work();
    loop->settle_soon();
  });
}

void Server::run(Handler& handler) { loop_->run(handler); }
void Server::stop() { loop_->io.stop(); }
void Server::deliver(PeerId peer, const Frame& frame, int passed) { loop_->send(peer, frame, passed); }
void Server::reject(PeerId peer, RequestId request, const Error& error) {
  loop_->reject(peer, request, error);
}

void Server::turn_away(PeerId peer, RequestId request, const std::string& reason) {
  send(peer, {request, Failed{.message = reason, .turned_away = true}});
  if (const Loop::ClientPtr client = loop_->find(peer)) loop_->close(client);
}

void Server::tie_to_process(PeerId peer) {
  const Loop::ClientPtr client = loop_->find(peer);
  if (client) client->process = watched(loop_->io, open_pidfd(client->peer.pid));
  if (!client || !client->process) return;
  client->process->async_wait(Descriptor::wait_read,
                              [this, client](const asio::error_code&) { loop_->close(client); });
}

void Server::when_process_ends(std::uint64_t pid, std::function<void()> then) {
  if (auto opened = watched(loop_->io, open_pidfd(pid))) {
    auto process = std::make_shared<Descriptor>(std::move(*opened));
    process->async_wait(Descriptor::wait_read,
                        [this, process, then = std::move(then)](const asio::error_code&) {
                          then();
                          loop_->settle_soon();
                        });
    return;
  }
  siginfo_t child{};  // one of our own answers to signals until it is reaped
  waitid(P_PID, static_cast<id_t>(pid), &child, WEXITED | WNOHANG | WNOWAIT);
  const bool alive =
      static_cast<pid_t>(pid) > 0 && child.si_pid == 0 && kill(static_cast<pid_t>(pid), 0) == 0;
  loop_->after(alive ? process_poll : 0s, [this, pid, alive, then = std::move(then)] {
    if (alive) return when_process_ends(pid, then);
    then();
    loop_->settle_soon();
  });
}

void Server::keep_reading(Fd file, const std::function<void(int)>& read_some) {
  loop_->keep_reading(std::make_shared<Descriptor>(loop_->io, file.release()), read_some);
}

void Server::reply_off_loop(PeerId peer, RequestId request, std::function<Message()> make) {
  asio::post(loop_->worker(Queue::admin), [loop = loop_.get(), peer, request, make = std::move(make)] {
    asio::post(loop->io, [loop, peer, bytes = encode({request, make()})]() mutable {
      loop->send_encoded(peer, std::move(bytes), -1);
    });
  });
}

void Server::offload(Queue queue, std::function<Result<void>()> work,
                     std::function<void(Result<void>)> then) {
  asio::post(loop_->worker(queue),
             [loop = loop_.get(), work = std::move(work), then = std::move(then)]() mutable {
               asio::post(loop->io, [loop, outcome = work(), then = std::move(then)] {
                 then(outcome);
                 loop->settle_soon();
               });
             });
}

}  // namespace gpuswap
