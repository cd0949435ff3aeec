# For the JupyterHub chart (Zero to JupyterHub): helm upgrade --install hub jupyterhub/jupyterhub -f values.yaml
# Its spawner annotates each pod with hub.jupyter.org/username, which is the tenant.
singleuser:
  extraResource:
    limits:
      gpuswap.io/memory: "40"  # GiB, whatever the card has

# The culler ends a server, and its variables with it. gpuswap gives an idle notebook's GPU back after 10 minutes and
# its host memory after 2 hours, and loses nothing; so the culler can wait for a week.
cull:
  enabled: true
  timeout: 604800
