// The messages between a session and the daemon.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/extent.hpp"
#include "common/protocol/status.hpp"

namespace gpuswap {

// The size of every host store. It is sparse, and so large that an offset is never used again once its page
// has been punched: a late punch on behalf of an old connection can then never hit live data.
constexpr std::uint64_t store_size = std::uint64_t{1} << 60;
// Of one session, with those that touch counted as one. The kernel's work on file locks is quadratic.
constexpr std::size_t max_store_extents = 32768;

enum class Priority { low, normal, high };
constexpr std::string_view spellings(Priority) { return "low normal high"; }

// What a session is to do about its memory.
enum class Action {
  hold,   // move nothing; run if everything is on the device
  fill,   // bring chunks to the device, up to the limits
  evict,  // park chunks, down to the limits
};
constexpr std::string_view spellings(Action) { return "hold fill evict"; }

// A limit that one `gpuswap run --quota` and all of its children share.
struct CommandQuota {
  std::string id;  // empty for a limit on one process alone
  Bytes bytes;
  bool operator==(const CommandQuota&) const = default;
  GPUSWAP_FIELDS(FIELD(id), FIELD(bytes))
};

constexpr std::size_t max_command_quotas = 16;

struct GpuBytes {
  std::string gpu;  // a UUID, here and in every other message of a session
  Bytes bytes;
  bool operator==(const GpuBytes&) const = default;
  GPUSWAP_FIELDS(FIELD(gpu), FIELD(bytes))
};

using BufferId = std::uint64_t;  // a session names its own buffers, and uses no name twice

struct StoredBuffer {
  BufferId buffer = 0;
  Extents extents;
  GPUSWAP_FIELDS(FIELD(buffer), FIELD(extents))
};

// From a session.

struct GpuReport {
  static constexpr bool omits_zeros = true;
  std::string gpu;
  Bytes resident;  // on the device, and free to leave it
  Bytes parked;
  std::uint64_t contexts = 0;
  Bytes largest_chunk;
  Bytes overflow;
  Bytes shared;  // chunks that are in use outside the process, and so stay on the device
  bool can_overflow = false;
  Bytes on_disk;
  Bytes clean;      // the part of `resident` that has a current copy in the host store
  Bytes buffered;   // the part of `resident` that has a host buffer, or has asked for one
  Bytes trimmable;  // graphs' and managed memory, which can leave the card while it is idle
  Bytes trimmed;    // such memory that is charged, and off the card until the program runs again
  bool operator==(const GpuReport&) const = default;
  GPUSWAP_FIELDS(FIELD(gpu), FIELD(resident), FIELD(parked), FIELD(contexts), FIELD(largest_chunk),
                 FIELD(overflow), FIELD(shared), FIELD(can_overflow), FIELD(on_disk), FIELD(clean),
                 FIELD(buffered), FIELD(trimmable), FIELD(trimmed))
};

constexpr std::size_t max_share_keys = 4096;
constexpr std::size_t max_shared_allocations = 4096;  // that a report lists, each way

// Another session's allocation, which this one keeps alive.
struct ImportedMemory {
  std::uint64_t lender = 0;  // its identity
  std::uint64_t allocation = 0;
  std::string gpu;
  Bytes bytes;
  bool operator==(const ImportedMemory&) const = default;
  GPUSWAP_FIELDS(FIELD(lender), FIELD(allocation), FIELD(gpu), FIELD(bytes))
};

// The session's whole state, sent whenever it changes.
struct Report {
  static constexpr std::string_view type = "report";
  static constexpr bool omits_zeros = true;  // most are, and parsing reports is the daemon's largest cost
  std::uint64_t order = 0;                   // the serial of the newest order that it has seen
  std::vector<GpuReport> gpus;
  bool busy = false;                // it submitted work a moment ago, or work is still running
  bool waiting_for_memory = false;  // a thread waits for memory that is not on the device
  bool starved = false;             // the driver had no memory for a chunk that it was told to fill
  bool drained = false;             // it has paused: its gate is closed, and none of its work is running
  std::string obstacle;             // why it cannot be evicted, or empty
  std::uint64_t swapped_in = 0;
  std::uint64_t swapped_out = 0;
  std::uint64_t launches = 0;
  std::vector<std::uint64_t> share_keys;  // sessions that have one in common share memory
  bool suspended = false;                 // as its newest order said, so that a new daemon knows
  std::uint64_t loaded = 0;               // bytes read from disk
  bool released = false;                  // its contexts are checkpointed
  std::string no_swapping;                // why it leaves its memory on some GPU to the driver, or empty
  std::vector<std::uint64_t> exports;     // its allocations that others may have imported, in rising order
  std::vector<ImportedMemory> imports;
  std::string fault;  // the error that has ended one of its contexts for good, or empty
  Savings saved;
  Bytes host_saved;  // by how much its buffers are smaller than their chunks
  Bytes disk_saved;  // the same for its spill files
  Bytes free_cache;  // what PyTorch is known to have free
  bool has_scratch = false;
  std::uint64_t small_bursts = 0;  // of its last bursts, how many in a row have used little of its memory
  Bytes working_set;               // the most that one of those has used
  bool operator==(const Report&) const = default;
  GPUSWAP_FIELDS(FIELD(order), FIELD(gpus), FIELD(busy), FIELD_AS(waiting_for_memory, "wants"),
                 FIELD(starved), FIELD(drained), FIELD(obstacle), FIELD(swapped_in), FIELD(swapped_out),
                 FIELD(launches), FIELD_AS(share_keys, "ties"), FIELD(suspended), FIELD(loaded),
                 FIELD(released), FIELD(no_swapping), FIELD(exports), FIELD(imports), FIELD(fault),
                 FIELD(saved), FIELD(host_saved), FIELD(disk_saved), FIELD(free_cache), FIELD(has_scratch),
                 FIELD(small_bursts), FIELD(working_set))
};

// Opens a session. One that had a daemon before says what it holds, and passes its host store.
struct Hello {
  static constexpr std::string_view type = "hello";
  // A daemon that does not know of shared stores must refuse it, or would punch the other sessions' pages.
  [[nodiscard]] std::uint64_t version() const { return shares_store ? 2 : 1; }
  std::string name;
  Priority priority = Priority::normal;
  bool oversize = false;
  std::vector<CommandQuota> command_quotas;
  std::uint64_t command_pid = 0;  // the `gpuswap run` that it descends from
  std::uint64_t idle_ms = 0;
  std::vector<GpuBytes> allocated;
  Extents pieces;               // the buffers that it got by NeedPiece
  std::uint64_t store_end = 0;  // it has had no offset from here on
  Report report;
  std::vector<GpuBytes> foreign;     // the part of `allocated` that the driver holds
  std::uint64_t identity = 0;        // random, and the same under every daemon
  std::vector<std::string> visible;  // the GPUs that its driver shows
  std::vector<std::string> choices;  // those that `--gpus auto` chose among: indexes, UUIDs, or "all"
  std::string program;               // a digest of its executable and command line
  std::string tag;                   // given by `gpuswap profile`, `fit` or `run --fit`
  bool profiled = false;
  bool shares_store = false;  // it asks by NeedBuffer, so its tenant's other sessions can use the same store
  std::vector<StoredBuffer> buffers;
  Extents registered;  // pages that it has registered, and that are in no buffer of its own
  bool can_be_saved = false;
  bool returning = false;  // from being saved: it has memory but no store, and takes the place of any session
                           // with its identity
  SessionId session = 0;   // its id under the last daemon
  bool takes_notices = false;
  GPUSWAP_FIELDS(FIELD(name), FIELD(priority), FIELD(oversize), FIELD_AS(command_quotas, "shares"),
                 FIELD(command_pid), FIELD(idle_ms), FIELD(allocated), FIELD(pieces), FIELD(store_end),
                 FIELD(report), FIELD(foreign), FIELD(identity), FIELD(visible), FIELD(choices),
                 FIELD(program), FIELD(tag), FIELD(profiled), FIELD(shares_store), FIELD(buffers),
                 FIELD(registered), FIELD(can_be_saved), FIELD(returning), FIELD(session),
                 FIELD(takes_notices))
};

struct Allocate {
  static constexpr std::string_view type = "allocate";
  std::string gpu;
  Bytes bytes;
  Bytes chunk;  // the size of its chunks, which a handle that may be exported can take past the usual
  bool foreign = false;  // the driver is to allocate it, so it cannot be swapped
  std::string why_no_overflow;
  GPUSWAP_FIELDS(FIELD(gpu), FIELD(bytes), FIELD(chunk), FIELD(foreign), FIELD(why_no_overflow))
};

struct Deallocate {
  static constexpr std::string_view type = "release";
  std::string gpu;
  Bytes bytes;
  bool foreign = false;
  GPUSWAP_FIELDS(FIELD(gpu), FIELD(bytes), FIELD(foreign))
};

// Asks whether the node can bear the shared chunks that the session has just reported.
struct Export {
  static constexpr std::string_view type = "export";
  std::string gpu;
  GPUSWAP_FIELDS(FIELD(gpu))
};

// Answered once every session that shares memory with this one has seen its order.
struct Join {
  static constexpr std::string_view type = "join";
  GPUSWAP_FIELDS()
};

// Asks for the descriptor of one chunk of another session's exported region. The daemon passes it on to that
// session with a ticket.
struct Borrow {
  static constexpr std::string_view type = "borrow";
  std::uint64_t lender = 0;  // its identity
  std::uint64_t allocation = 0;
  std::uint64_t chunk = 0;
  std::uint64_t ticket = 0;
  GPUSWAP_FIELDS(FIELD(lender), FIELD(allocation), FIELD(chunk), FIELD(ticket))
};

// Comes with that descriptor, unless there is a problem.
struct Lent {
  static constexpr std::string_view type = "lent";
  std::uint64_t ticket = 0;
  std::string problem;
  bool begins_loan = false;  // the lender counts this, and wants an EndLoan for it
  GPUSWAP_FIELDS(FIELD(ticket), FIELD(problem), FIELD(begins_loan))
};

// A borrower has closed an allocation. The daemon passes it on to the lender, and sends it for a borrower
// that has ended.
struct EndLoan {
  static constexpr std::string_view type = "end_loan";
  std::uint64_t lender = 0;
  std::uint64_t allocation = 0;
  auto operator<=>(const EndLoan&) const = default;
  GPUSWAP_FIELDS(FIELD(lender), FIELD(allocation))
};

// Answered with a SelfTest. The sender holds a reservation for the probe's context meanwhile.
struct TestOverflow {
  static constexpr std::string_view type = "test_overflow";
  std::string gpu;
  GPUSWAP_FIELDS(FIELD(gpu))
};

// Asks for HBM to be left free for the driver's own use, until Unreserve.
struct Reserve {
  static constexpr std::string_view type = "reserve";
  std::string gpu;
  Bytes extra;           // how much more than is free now; 0 for only what has been admitted already
  bool context = false;  // as much as one context takes, in place of what is free
  GPUSWAP_FIELDS(FIELD(gpu), FIELD(extra), FIELD(context))
};

struct Unreserve {
  static constexpr std::string_view type = "unreserve";
  std::uint64_t reservation = 0;  // the id of the Reserve
  GPUSWAP_FIELDS(FIELD(reservation))
};

// Asks for host memory for one chunk. Answered with a BufferGrant, as soon as the budget allows.
struct NeedBuffer {
  static constexpr std::string_view type = "need_buffer";
  BufferId buffer = 0;
  Bytes bytes;
  std::string gpu;     // new pages come from its NUMA node
  bool ahead = false;  // nobody waits for it
  bool grows = false;  // the pages are for the end of a buffer that it may have already
  GPUSWAP_FIELDS(FIELD(buffer), FIELD(bytes), FIELD(gpu), FIELD(ahead), FIELD(grows))
};

struct BufferGrant {
  static constexpr std::string_view type = "buffer_grant";
  Extents extents;
  GPUSWAP_FIELDS(FIELD(extents))
};

// Gives back a buffer, or withdraws the request for it. Its pages may still be registered.
struct ReturnBuffer {
  static constexpr std::string_view type = "return_buffer";
  BufferId buffer = 0;
  GPUSWAP_FIELDS(FIELD(buffer))
};

// As ReturnBuffer, for all of a buffer but its first `bytes`.
struct ShrinkBuffer {
  static constexpr std::string_view type = "shrink_buffer";
  BufferId buffer = 0;
  Bytes bytes;
  GPUSWAP_FIELDS(FIELD(buffer), FIELD(bytes))
};

// Those pages are no longer registered or mapped. The daemon leaves out any that it has just granted.
struct PagesUnregistered {
  static constexpr std::string_view type = "release_pages";
  Extents extents;
  GPUSWAP_FIELDS(FIELD(extents))
};

// From the daemon: pages that the session is likely to be granted, to be registered when it has time.
struct OfferPages {
  static constexpr std::string_view type = "offer_pages";
  std::string gpu;
  Extents extents;
  GPUSWAP_FIELDS(FIELD(gpu), FIELD(extents))
};

// As NeedBuffer, from a session with a store of its own. The offset is also the buffer's name. Sessions that
// were started under release 645ca8b ask in this way, and go on through an upgrade of the daemon.
struct NeedPiece {
  static constexpr std::string_view type = "need_piece";
  Extent piece;
  GPUSWAP_FIELDS(FIELD(piece))
};

// ReturnBuffer and PagesUnregistered in one, for such a buffer.
struct ReturnPiece {
  static constexpr std::string_view type = "return_piece";
  BufferId offset = 0;
  GPUSWAP_FIELDS(FIELD(offset))
};

// Asks for a buffer to be copied to disk. Answered with a Spilled.
struct Spill {
  static constexpr std::string_view type = "spill";
  BufferId buffer = 0;
  GPUSWAP_FIELDS(visit("offset", self.buffer))
};

// The copy has been synced and read back. It comes with the spill file, open for reading.
struct Spilled {
  static constexpr std::string_view type = "spilled";
  std::uint64_t file = 0;  // a number that this daemon gives no other file
  std::uint64_t offset = 0;
  std::vector<std::uint64_t> checksums;  // one for each granule
  GPUSWAP_FIELDS(FIELD(file), FIELD(offset), FIELD(checksums))
};

// That copy is needed no more.
struct DropSpill {
  static constexpr std::string_view type = "drop_spill";
  std::uint64_t file = 0;
  std::uint64_t offset = 0;
  GPUSWAP_FIELDS(FIELD(file), FIELD(offset))
};

// Asks for room for a released session's contexts on one GPU. It comes on a connection of its own, since the
// session's lock may be held by a thread that is blocked in the driver. The room is kept until that
// connection ends.
struct Return {
  static constexpr std::string_view type = "return";
  std::uint64_t identity = 0;
  GpuBytes contexts;  // as its order had them
  bool may_move = false;
  GPUSWAP_FIELDS(FIELD(identity), FIELD(contexts), FIELD(may_move))
};

// The answer to a Return, with the two empty if the session stays where it was. Once it has moved it sends
// the same back, and from then on the two GPUs have changed places in all that it says.
struct Move {
  static constexpr std::string_view type = "move";
  std::string from;
  std::string to;
  GPUSWAP_FIELDS(FIELD(from), FIELD(to))
};

// Asks where in its code a session has allocated its memory. The daemon passes it on with a ticket.
struct GetSites {
  static constexpr std::string_view type = "get_sites";
  SessionId session = 0;
  std::uint64_t ticket = 0;
  GPUSWAP_FIELDS(FIELD(session), FIELD(ticket))
};

struct Site {
  Bytes bytes;
  std::uint64_t allocations = 0;
  std::vector<std::string> frames;  // the innermost first
  GPUSWAP_FIELDS(FIELD(bytes), FIELD(allocations), FIELD(frames))
};

struct Sites {
  static constexpr std::string_view type = "sites";
  std::uint64_t ticket = 0;
  std::string problem;      // why it has no record, or empty
  std::vector<Site> sites;  // the largest first
  GPUSWAP_FIELDS(FIELD(ticket), FIELD(problem), FIELD(sites))
};

struct GetMemory {
  static constexpr std::string_view type = "get_memory";
  std::string gpu;
  GPUSWAP_FIELDS(FIELD(gpu))
};

// Asks what the session waits for, so that it can tell its owner. Answered with a WaitCause.
struct ExplainWait {
  static constexpr std::string_view type = "explain_wait";
  GPUSWAP_FIELDS()
};

// To a session.

struct WaitCause {
  static constexpr std::string_view type = "wait_cause";
  std::string waiting_for;  // empty if it no longer waits
  std::string remedy;
  GPUSWAP_FIELDS(FIELD(waiting_for), FIELD(remedy))
};

// Whether something works on one GPU of this machine: host memory at a device address, or a checkpoint.
struct SelfTest {
  static constexpr std::string_view type = "self_test";
  std::string problem;         // empty if it does
  bool by_numa_node = false;   // host memory has to be asked for on a NUMA node
  bool crosses_seams = false;  // a copy or a fill may cover both kinds of memory
  bool conclusive = true;      // false if the card had no room for the test
  bool operator==(const SelfTest&) const = default;
  // Copies that a graph has captured are not split, so they must be able to cross a seam that comes later.
  [[nodiscard]] bool allows_last_resort() const { return problem.empty() && crosses_seams; }
  GPUSWAP_FIELDS(FIELD(problem), FIELD(by_numa_node), FIELD(crosses_seams), FIELD(conclusive))
};

struct GpuSelfTest {
  std::string gpu;
  SelfTest test;
  bool operator==(const GpuSelfTest&) const = default;
  GPUSWAP_FIELDS(FIELD(gpu), FIELD(test))
};

// One GPU as the session's program is shown it.
struct Memory {
  static constexpr std::string_view type = "memory";
  std::string gpu;
  Bytes total;
  Bytes free;
  Bytes chunk;  // the largest chunk on this GPU
  bool oversize = false;
  std::optional<SelfTest> self_test;  // once it has been run
  GPUSWAP_FIELDS(FIELD(gpu), FIELD(total), FIELD(free), FIELD(chunk), FIELD(oversize), FIELD(self_test))
};

// Comes with the host store, unless the Hello brought one.
struct Welcome {
  static constexpr std::string_view type = "welcome";
  SessionId session = 0;
  std::uint64_t wake_timeout_ms = 0;
  std::vector<Memory> gpus;
  GPUSWAP_FIELDS(FIELD(session), FIELD(wake_timeout_ms), FIELD(gpus))
};

// Replaces every earlier order.
struct Order {
  static constexpr std::string_view type = "order";
  std::uint64_t serial = 0;
  Action action = Action::hold;
  std::vector<GpuBytes> limits;
  bool keep_buffers = true;         // whether a chunk on the device may keep its host buffer
  std::vector<GpuBytes> overflow;   // how much it may have in overflow before it stops adding to that
  bool paused = false;              // it is to keep its gate closed
  bool single_stepping = false;     // while paused, it is to let calls through one at a time
  bool suspended = false;           // it is to stay paused even if the daemon is lost
  bool write_back = false;          // while it is idle, it is to copy its chunks to the host store
  std::optional<Bytes> host_limit;  // what it has parked or in overflow beyond this is to go to disk
  bool release_context = false;     // it is to checkpoint its contexts, and to stay so until it needs them
  std::vector<GpuBytes> contexts;   // what those take, while it has yet to release them
  bool fingerprint = false;         // it may leave out of its copies what a fingerprint shows to be unchanged
  // How much of its memory on each GPU is to have buffers, ahead of an eviction. On a GPU that is not listed,
  // it is to give back those that it has prepared and never used.
  std::vector<GpuBytes> prepare;
  Bytes cache_limit;  // how much it may keep registered that is in no buffer of its own
  // Where a session may have to overflow as a last resort. It is to try that out, and report whether it can.
  std::vector<GpuSelfTest> overflow_tests;
  bool trim = false;              // while it is idle, it is to have the driver give up what is trimmable
  std::vector<GpuBytes> scratch;  // what it may take of each card beyond its limits, to compress in
  bool find_free_cache = false;   // it may leave the free blocks of PyTorch and of pools out of its copies
  bool hurry = false;             // somebody waits for its eviction
  bool operator==(const Order&) const = default;
  GPUSWAP_FIELDS(FIELD(serial), FIELD(action), FIELD(limits), FIELD_AS(keep_buffers, "keep_spares"),
                 FIELD(overflow), FIELD(paused), FIELD_AS(single_stepping, "inching"), FIELD(suspended),
                 FIELD(write_back), FIELD(host_limit), FIELD(release_context), FIELD(contexts),
                 FIELD(fingerprint), FIELD(prepare), FIELD(cache_limit), FIELD(overflow_tests), FIELD(trim),
                 FIELD(scratch), FIELD(find_free_cache), FIELD(hurry))
};

// A line for the program's standard error.
struct Notice {
  static constexpr std::string_view type = "notice";
  std::string text;
  GPUSWAP_FIELDS(FIELD(text))
};

// Every thread that waits for memory is to fail.
struct GiveUp {
  static constexpr std::string_view type = "give_up";
  std::string reason;
  GPUSWAP_FIELDS(FIELD(reason))
};

}  // namespace gpuswap
