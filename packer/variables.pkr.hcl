# The variables of every template. Each template adds its own, and `hpcstack render` writes GROUP.pkrvars.json.

variable "name" {
  description = "The image's name, which is a hash of all that goes into it."
  type        = string
}

variable "base" {
  description = "The operating system's image, as the lock pins it."
  type        = string
}

variable "pool" {
  description = "The pool whose software is installed, head or login."
  type        = string
}

variable "build" {
  description = "Names or tags all that exists only during the build. It starts with hpcstack-build-."
  type        = string
}
