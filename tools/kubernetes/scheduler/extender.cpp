#include "tools/kubernetes/scheduler/extender.hpp"

#include <httplib.h>

#include <thread>

namespace gpuswap::kubernetes {
namespace {

using Names = std::vector<std::string>;

Object filter(const Names& names, const ClusterView::Snapshot& cluster, const Result<PodNeeds>& pod) {
  Object reply{{"NodeNames", Object::array()}, {"FailedAndUnresolvableNodes", Object::object()}};
  for (std::size_t at = 0; at < names.size(); ++at) {
    const std::string why = !pod              ? pod.error().message
                            : pod->units == 0 ? ""
                                              : objection(cluster.nodes[at], *pod);
    if (why.empty()) {
      reply["NodeNames"].push_back(names[at]);
    } else {
      reply["FailedAndUnresolvableNodes"][names[at]] = "gpuswap: " + why;
    }
  }
  return reply;
}

Object prioritize(const Names& names, const ClusterView::Snapshot& cluster, const Result<PodNeeds>& pod) {
  const auto found =
      pod && pod->units > 0 ? scores(cluster.nodes, *pod, cluster.mix) : std::vector<int>(names.size());
  Object reply = Object::array();
  for (std::size_t at = 0; at < names.size(); ++at)
    reply.push_back({{"Host", names[at]}, {"Score", found[at]}});
  return reply;
}

httplib::Server::Handler handler_of(const ClusterView& view, decltype(&filter) answer) {
  return [&view, answer](const httplib::Request& request, httplib::Response& response) {
    const Object asked = Object::parse(request.body, nullptr, false);
    const Object& listed = field(asked, {"NodeNames"});
    if (!listed.is_array() ||
        !std::all_of(listed.begin(), listed.end(), [](const Object& name) { return name.is_string(); })) {
      response.status = 400;
      return response.set_content("the request must have Pod and NodeNames; set nodeCacheCapable\n",
                                  "text/plain");
    }
    const auto names = listed.get<Names>();
    const Object reply = answer(names, view.snapshot(names), needs_of(field(asked, {"Pod"})));
    response.set_content(reply.dump(-1, ' ', false, Object::error_handler_t::replace), "application/json");
  };
}

}  // namespace

Result<void> serve_extender(const ClusterView& view, const std::string& address, int port) {
  auto server = std::make_shared<httplib::Server>();
  server->set_payload_max_length((16_MiB).size());
  server->set_tcp_nodelay(true);
  server->Post("/filter", handler_of(view, filter));
  server->Post("/prioritize", handler_of(view, prioritize));
  server->Get("/ready", [&view](const httplib::Request&, httplib::Response& response) {
    response.status = view.ready() ? 200 : 503;
  });
  if (!server->bind_to_port(address, port)) return Error{cat("cannot listen on ", address, ":", port)};
  std::thread([server] { server->listen_after_bind(); }).detach();
  return {};
}

}  // namespace gpuswap::kubernetes
