locals {
  own_network = var.network.subnet == null
  own_nat     = local.own_network && var.network.egress == "nat" && !var.stopped
  any_rdma    = anytrue(values(var.settings.groups)[*].rdma)

  network = local.own_network ? google_compute_network.this[0].self_link : data.google_compute_subnetwork.existing[0].network
  subnet  = local.own_network ? google_compute_subnetwork.this[0].self_link : data.google_compute_subnetwork.existing[0].self_link
  cidr    = local.own_network ? var.network.cidr : data.google_compute_subnetwork.existing[0].ip_cidr_range

  # A Shared VPC keeps its firewall rules in the host project.
  network_project = local.own_network ? var.settings.project : split("/", var.network.subnet)[1]
}

data "google_compute_subnetwork" "existing" {
  count = local.own_network ? 0 : 1

  project = local.network_project
  name    = basename(var.network.subnet)
}

resource "google_compute_network" "this" {
  count = local.own_network ? 1 : 0

  name                    = local.prefix
  auto_create_subnetworks = false
  mtu                     = 8896
}

resource "google_compute_subnetwork" "this" {
  count = local.own_network ? 1 : 0

  name          = local.prefix
  region        = var.settings.region
  network       = google_compute_network.this[0].id
  ip_cidr_range = var.network.cidr

  # Free, and it lets a node with no way out reach its buckets.
  private_ip_google_access = true
}

# Cloud RDMA has a network of its own in one zone. It has no firewall rules, and no route in or out.
resource "google_compute_network" "rdma" {
  count = local.any_rdma ? 1 : 0

  name                    = "${local.prefix}-rdma"
  auto_create_subnetworks = false
  mtu                     = 8896
  network_profile         = "https://www.googleapis.com/compute/v1/projects/${var.settings.project}/global/networkProfiles/${local.zone}-vpc-falcon"
}

resource "google_compute_subnetwork" "rdma" {
  count = local.any_rdma ? 1 : 0

  name    = "${local.prefix}-rdma"
  region  = var.settings.region
  network = google_compute_network.rdma[0].id
  # A machine's two interfaces may not have overlapping ranges.
  ip_cidr_range = startswith(local.cidr, "192.168.") ? "172.31.224.0/19" : "192.168.224.0/19"
}

resource "google_compute_firewall" "cluster" {
  project     = local.network_project
  name        = "${local.prefix}-cluster"
  network     = local.network
  priority    = 100
  source_tags = [local.prefix]
  target_tags = [local.prefix]

  allow {
    protocol = "all"
  }
}

resource "google_compute_firewall" "ssh" {
  project       = local.network_project
  name          = "${local.prefix}-ssh"
  network       = local.network
  priority      = 100
  source_ranges = var.network.allowed_cidrs
  target_tags   = ["${local.prefix}-head"]

  allow {
    protocol = "tcp"
    ports    = ["22"]
  }

  lifecycle {
    precondition {
      condition     = length(var.network.allowed_cidrs) > 0
      error_message = "allowed_cidrs is empty, which Google would take to mean everyone."
    }
  }
}

# An existing network may have wider rules, such as the default network's SSH from anywhere.
resource "google_compute_firewall" "nothing_else" {
  project       = local.network_project
  name          = "${local.prefix}-nothing-else"
  network       = local.network
  priority      = 200
  source_ranges = ["0.0.0.0/0"]
  target_tags   = [local.prefix]

  deny {
    protocol = "all"
  }
}

# A new head keeps both addresses, so the pools' mounts and your known addresses stay good.
resource "google_compute_address" "head_private" {
  name         = "${local.prefix}-head-private"
  region       = var.settings.region
  address_type = "INTERNAL"
  subnetwork   = local.subnet
  labels       = var.tags
}

resource "google_compute_address" "head_public" {
  count = var.stopped ? 0 : 1

  name   = "${local.prefix}-head-public"
  region = var.settings.region
  labels = var.tags

  # An address cannot be deleted until the head has let go of it.
  lifecycle {
    create_before_destroy = true
  }
}

resource "google_compute_address" "login_public" {
  count = contains(keys(var.nodes), "login") && !var.stopped ? 1 : 0

  name   = "${local.prefix}-login-public"
  region = var.settings.region
  labels = var.tags

  lifecycle {
    create_before_destroy = true
  }
}

resource "google_compute_router" "this" {
  count = local.own_nat ? 1 : 0

  name    = local.prefix
  region  = var.settings.region
  network = local.network
}

resource "google_compute_router_nat" "this" {
  count = local.own_nat ? 1 : 0

  name                               = local.prefix
  region                             = var.settings.region
  router                             = google_compute_router.this[0].name
  nat_ip_allocate_option             = "AUTO_ONLY"
  source_subnetwork_ip_ranges_to_nat = "ALL_SUBNETWORKS_ALL_IP_RANGES"

  # The fixed default is 64 connections from a node to one server, which a package manager can use up.
  enable_dynamic_port_allocation      = true
  enable_endpoint_independent_mapping = false
}
