// What PyTorch's allocator asks of NVML, the driver's management library. Every answer is "nothing
// special here", which is success with the caller's zeroed structure left as it is.

// NOLINTBEGIN(readability-identifier-naming): NVML's own names.
extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2() { return 0; }
int nvmlDeviceGetNvLinkRemoteDeviceType() { return 0; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return 0; }
int nvmlSystemGetCudaDriverVersion_v2() { return 0; }

int nvmlDeviceGetComputeRunningProcesses(void* /*device*/, unsigned* count, void* /*processes*/) {
  *count = 0;
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
