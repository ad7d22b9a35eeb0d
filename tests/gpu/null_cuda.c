// A CUDA driver and libraries for NULL_GPUS A100s. Memory and copies are real, on the host, and kernels do nothing.
// Each function takes only the leading arguments that it uses. null_cuda.py adds those that need no body.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver_types.h"  // in TensorFlow's wheel

#define DEVICE_NAME "NVIDIA A100 (null)"
#define DEVICE_BYTES (8ul << 30)
enum { MAX_DEVICES = 64, MAX_PINNED = 1024, FIRST_CONTEXT = 0x1000 };
enum { OK = 0, NOT_INITIALIZED = 3, NO_DEVICE = 100, NVML_NOT_SUPPORTED = 3 };

#define ADD(variable, amount) __atomic_fetch_add(&(variable), amount, __ATOMIC_RELAXED)
// A function that writes `value`, or a new handle, through its first argument.
#define GIVES(function, value) int function(int *out) { *out = value; return OK; }
#define MAKES(function) int function(void **out) { *out = new_handle(); return OK; }

// ---- What tests read. Devices are numbered as in the machine, whatever CUDA_VISIBLE_DEVICES says.

// In the order of `Counts` in null_gpus.py.
struct {
  long launches, h2d, h2d_bytes, h2d_pageable_bytes, d2h, d2h_bytes, d2d, d2d_bytes, nccl_calls, nccl_elements, inits;
} null_counts;
long null_has_context[MAX_DEVICES];
long null_reserved_bytes[MAX_DEVICES];
unsigned long null_nccl_order[MAX_DEVICES];  // a hash of the sizes of each device's NCCL sums, in their order

static void *new_handle(void) {
  static long next = 0x100000;
  return (void *)ADD(next, 64);
}

// ---- Starting, and the devices

static int visible[MAX_DEVICES];  // the machine's number for each device that the process sees
static int visible_count;
static pid_t started_in;

// Like CUDA, read the variable once, and stop at its first entry that names no device.
static void find_devices(void) {
  if (started_in) return;
  started_in = getpid();
  int installed = getenv("NULL_GPUS") ? atoi(getenv("NULL_GPUS")) : 0;
  const char *entry = getenv("CUDA_VISIBLE_DEVICES");
  if (!entry) {
    for (; visible_count < installed; visible_count++) visible[visible_count] = visible_count;
    return;
  }
  while (visible_count < installed) {
    char *end;
    if (!strncmp(entry, "GPU-", 4)) entry += 4;  // the UUID of device 2 is GPU-2
    long number = strtol(entry, &end, 10);
    if (end == entry || number < 0 || number >= installed) return;
    visible[visible_count++] = number;
    if (*end != ',') return;
    entry = end + 1;
  }
}

static int device_count(void) {
  find_devices();
  return visible_count;
}

int cuInit(void) {
  ADD(null_counts.inits, 1);
  if (!device_count()) return NO_DEVICE;
  return started_in == getpid() ? OK : NOT_INITIALIZED;  // CUDA does not survive a fork
}

GIVES(cuDriverGetVersion, 12080)
GIVES(cudaDriverGetVersion, 12080)
GIVES(cudaRuntimeGetVersion, 12050)
GIVES(cuDeviceGetCount, device_count())
GIVES(cudaGetDeviceCount, device_count())
GIVES(cuDeviceCanAccessPeer, 1)

int cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return OK;
}

int cuDeviceGetName(char *text, int size) {
  snprintf(text, size, DEVICE_NAME);
  return OK;
}

int cuDeviceGetPCIBusId(char *text, int size, int device) {
  snprintf(text, size, "0000:%02x:00.0", 0xe0 + visible[device]);
  return OK;
}

int cuDeviceTotalMem_v2(size_t *total) {
  *total = DEVICE_BYTES;
  return OK;
}

int cuMemGetInfo_v2(size_t *unused, size_t *total) {
  *unused = *total = DEVICE_BYTES;
  return OK;
}

// The driver numbers its attributes as the runtime does.
static const int attributes[cudaDevAttrMax] = {
    [cudaDevAttrMaxThreadsPerBlock] = 1024,
    [cudaDevAttrMaxBlockDimX] = 1024,
    [cudaDevAttrMaxBlockDimY] = 1024,
    [cudaDevAttrMaxBlockDimZ] = 64,
    [cudaDevAttrMaxGridDimX] = INT32_MAX,
    [cudaDevAttrMaxGridDimY] = 65535,
    [cudaDevAttrMaxGridDimZ] = 65535,
    [cudaDevAttrMaxSharedMemoryPerBlock] = 49152,
    [cudaDevAttrWarpSize] = 32,
    [cudaDevAttrMaxRegistersPerBlock] = 65536,
    [cudaDevAttrClockRate] = 1410000,
    [cudaDevAttrMultiProcessorCount] = 108,
    [cudaDevAttrMemoryClockRate] = 1215000,
    [cudaDevAttrGlobalMemoryBusWidth] = 5120,
    [cudaDevAttrL2CacheSize] = 40 << 20,
    [cudaDevAttrMaxThreadsPerMultiProcessor] = 2048,
    [cudaDevAttrUnifiedAddressing] = 1,
    [cudaDevAttrComputeCapabilityMajor] = 8,
    [cudaDevAttrMaxSharedMemoryPerMultiprocessor] = 167936,
    [cudaDevAttrMaxRegistersPerMultiprocessor] = 65536,
    [cudaDevAttrMaxSharedMemoryPerBlockOptin] = 166912,
    [102] = 1,  // virtual memory management, which only the driver names
    [cudaDevAttrMaxBlocksPerMultiprocessor] = 32,
};

int cuDeviceGetAttribute(int *value, int attribute) {
  *value = attribute < cudaDevAttrMax ? attributes[attribute] : 0;
  return OK;
}

int cudaDeviceGetAttribute(int *value, int attribute) { return cuDeviceGetAttribute(value, attribute); }

int cudaGetDeviceProperties_v2(struct cudaDeviceProp *properties) {
  *properties = (struct cudaDeviceProp){
      .name = DEVICE_NAME,
      .totalGlobalMem = DEVICE_BYTES,
      .major = attributes[cudaDevAttrComputeCapabilityMajor],
      .multiProcessorCount = attributes[cudaDevAttrMultiProcessorCount],
      .warpSize = attributes[cudaDevAttrWarpSize],
      .clockRate = attributes[cudaDevAttrClockRate],
      .maxThreadsPerBlock = attributes[cudaDevAttrMaxThreadsPerBlock],
      .maxThreadsPerMultiProcessor = attributes[cudaDevAttrMaxThreadsPerMultiProcessor],
      .sharedMemPerBlock = attributes[cudaDevAttrMaxSharedMemoryPerBlock],
      .sharedMemPerMultiprocessor = attributes[cudaDevAttrMaxSharedMemoryPerMultiprocessor],
      .regsPerBlock = attributes[cudaDevAttrMaxRegistersPerBlock],
      .regsPerMultiprocessor = attributes[cudaDevAttrMaxRegistersPerMultiprocessor],
      .l2CacheSize = attributes[cudaDevAttrL2CacheSize],
      .memoryClockRate = attributes[cudaDevAttrMemoryClockRate],
      .memoryBusWidth = attributes[cudaDevAttrGlobalMemoryBusWidth],
  };
  for (int axis = 0; axis < 3; axis++) {
    properties->maxThreadsDim[axis] = attributes[cudaDevAttrMaxBlockDimX + axis];
    properties->maxGridSize[axis] = attributes[cudaDevAttrMaxGridDimX + axis];
  }
  return OK;
}

int cuGetErrorName(int error, const char **text) {
  *text = "null error";
  return OK;
}

int cuGetErrorString(int error, const char **text) { return cuGetErrorName(error, text); }
const char *cudaGetErrorString(void) { return "null error"; }

// ---- Contexts, streams and events. A context is FIRST_CONTEXT plus its device.

static __thread long current_context;

static int current_device(void) { return current_context ? current_context - FIRST_CONTEXT : 0; }

GIVES(cuCtxGetDevice, current_device())
GIVES(cudaGetDevice, current_device())

int cuDevicePrimaryCtxRetain(long *context, int device) {
  null_has_context[visible[device]] = 1;
  *context = FIRST_CONTEXT + device;
  return OK;
}

// Since CUDA 12 this opens the device's context too.
int cudaSetDevice(int device) { return cuDevicePrimaryCtxRetain(&current_context, device); }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
  *flags = *is_active = 0;
  return OK;
}

int cuCtxGetCurrent(long *context) {
  *context = current_context;
  return OK;
}

int cuCtxSetCurrent(long context) {
  current_context = context;
  return OK;
}

int cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return OK;
}

MAKES(cuStreamCreate)
MAKES(cuStreamCreateWithPriority)
MAKES(cuEventCreate)
MAKES(cudaEventCreate)
MAKES(cudaEventCreateWithFlags)

int cuStreamIsCapturing(void *stream, int *status) {
  *status = 0;
  return OK;
}

int cuEventElapsedTime(float *milliseconds) {
  *milliseconds = 1;
  return OK;
}

int cuLaunchHostFunc(void *stream, void (*function)(void *), void *argument) {
  function(argument);
  return OK;
}

// ---- Memory. A page costs nothing until it is touched.

static struct { char *start; size_t size; } pinned[MAX_PINNED];
static int pinned_count;

static void *new_memory(size_t size) {
  return mmap(NULL, size ? size : 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static int is_pinned(const char *address) {
  for (int i = 0; i < pinned_count && i < MAX_PINNED; i++)
    if (address >= pinned[i].start && address < pinned[i].start + pinned[i].size) return 1;
  return 0;
}

int cuMemAlloc_v2(void **address, size_t size) {
  *address = new_memory(size);
  ADD(null_reserved_bytes[visible[current_device()]], size);
  return OK;
}

int cuMemAddressReserve(void **address, size_t size) { return cuMemAlloc_v2(address, size); }
MAKES(cuMemCreate)

int cuMemGetAllocationGranularity(size_t *size) {
  *size = 2 << 20;
  return OK;
}

int cuMemHostRegister_v2(void *address, size_t size) {
  int slot = ADD(pinned_count, 1) % MAX_PINNED;
  pinned[slot].start = address;
  pinned[slot].size = size;
  return OK;
}

int cuMemHostAlloc(void **address, size_t size) {
  *address = new_memory(size);
  return cuMemHostRegister_v2(*address, size);
}

int cuPointerGetAttribute(void *out, int attribute) {
  enum { CONTEXT = 1, MEMORY_TYPE = 2, DEVICE_MEMORY = 2 };
  if (attribute == CONTEXT)
    *(long *)out = FIRST_CONTEXT + current_device();
  else
    *(int *)out = attribute == MEMORY_TYPE ? DEVICE_MEMORY : 0;
  return OK;
}

// ---- Copies

int cudaMemcpyAsync(void *to, void *from, size_t size) {
  memmove(to, from, size);
  return OK;
}

int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t size) {
  ADD(null_counts.h2d, 1);
  ADD(null_counts.h2d_bytes, size);
  if (!is_pinned(from)) ADD(null_counts.h2d_pageable_bytes, size);
  return cudaMemcpyAsync(to, from, size);
}

int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size) {
  ADD(null_counts.d2h, 1);
  ADD(null_counts.d2h_bytes, size);
  return cudaMemcpyAsync(to, from, size);
}

int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t size) {
  ADD(null_counts.d2d, 1);
  ADD(null_counts.d2d_bytes, size);
  return cudaMemcpyAsync(to, from, size);
}

int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return cuMemcpyHtoDAsync_v2(to, from, size); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return cuMemcpyDtoHAsync_v2(to, from, size); }
int cuMemcpyAsync(void *to, void *from, size_t size) { return cuMemcpyDtoDAsync_v2(to, from, size); }

int cuMemcpyPeerAsync(void *to, void *to_context, void *from, void *from_context, size_t size) {
  return cuMemcpyDtoDAsync_v2(to, from, size);
}

int cudaMemsetAsync(void *to, int value, size_t size) {
  memset(to, value, size);
  return OK;
}

int cuMemsetD8Async(void *to, unsigned char value, size_t size) { return cudaMemsetAsync(to, value, size); }

int cuMemsetD32Async(uint32_t *to, uint32_t value, size_t count) {
  for (size_t i = 0; i < count; i++) to[i] = value;
  return OK;
}

// ---- Kernels

MAKES(cuModuleLoadData)
MAKES(cuModuleLoadDataEx)
MAKES(cuModuleLoadFatBinary)
MAKES(cuModuleGetFunction)
MAKES(cudaGetFuncBySymbol)
GIVES(cuFuncGetAttribute, 0)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, 2)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 2)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 2)

int cuModuleGetGlobal_v2(void **address, size_t *size) {
  enum { ENOUGH = 1 << 20 };
  *address = new_memory(ENOUGH);
  if (size) *size = ENOUGH;
  return OK;
}

int cudaFuncGetAttributes(struct cudaFuncAttributes *kernel) {
  memset(kernel, 0, offsetof(struct cudaFuncAttributes, clusterDimMustBeSet));  // older callers' struct ends here
  kernel->maxThreadsPerBlock = 1024;
  kernel->numRegs = 32;
  kernel->ptxVersion = kernel->binaryVersion = 80;
  return OK;
}

int cuLaunchKernel(void) {
  ADD(null_counts.launches, 1);
  return OK;
}

int cuLaunchKernelEx(void) { return cuLaunchKernel(); }
int cudaLaunchKernel(void) { return cuLaunchKernel(); }

// ---- cuBLAS and cuSPARSE

MAKES(cublasCreate_v2)
MAKES(cublasLtCreate)
MAKES(cusparseCreate)
int cublasSgemm_v2(void) { return cuLaunchKernel(); }
int cublasGemmEx(void) { return cuLaunchKernel(); }
int cublasLtMatmul(void) { return cuLaunchKernel(); }

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d, void *preference,
                                   int asked, void *results, int *found) {
  enum { RESULT_BYTES = 96 };
  memset(results, 0, RESULT_BYTES);
  *found = 1;
  return OK;
}

// ---- cuDNN 9.10, with one engine for everything

MAKES(cudnnCreate)
MAKES(cudnnCreateTensorDescriptor)
MAKES(cudnnCreateActivationDescriptor)
size_t cudnnGetVersion(void) { return 91000; }
int cudnnBackendExecute(void) { return cuLaunchKernel(); }

int cudnnGetProperty(int part, int *value) {
  static const int version[] = {9, 10, 0};
  *value = version[part];
  return OK;
}

int cudnnBackendCreateDescriptor(int kind, void **descriptor) {
  *descriptor = new_handle();
  return OK;
}

int cudnnBackendGetAttribute(void *descriptor, int name, int type, long asked, long *found, void *out) {
  enum { HEURISTIC_RESULTS = 202, ENGINE = 300, KNOB_CHOICES = 302, PLAN_CONFIG = 401, ENGINE_COUNT = 702 };
  enum { TYPE_INT64 = 3 };
  int is_descriptor = name == HEURISTIC_RESULTS || name == ENGINE || name == PLAN_CONFIG;
  int has_one = is_descriptor || (asked == 1 && name != KNOB_CHOICES);
  if (found) *found = has_one;
  if (has_one && out && type == TYPE_INT64) *(long *)out = name == ENGINE_COUNT;
  return OK;
}

// ---- NCCL and NVML

GIVES(ncclGetVersion, 23007)
MAKES(ncclCommInitRank)

int ncclCommInitAll(void **communicators, int count) {
  for (int i = 0; i < count; i++) communicators[i] = new_handle();
  return OK;
}

int ncclGetUniqueId(char *id) {
  enum { ID_BYTES = 128 };
  memset(id, 7, ID_BYTES);
  return OK;
}

int ncclAllReduce(void *from, void *to, size_t elements) {
  ADD(null_counts.nccl_calls, 1);
  ADD(null_counts.nccl_elements, elements);
  unsigned long *order = &null_nccl_order[visible[current_device()]];
  *order = *order * 1000003 + elements;
  return OK;
}

/* TensorFlow's NcclCommunicator::Enqueue uses the step's executor after it has launched a collective, and crashes if the
   step has ended by then. Broadcasts come last in a sharded step, so they must take some time, as real ones do. */
int ncclBroadcast(void) {
  usleep(100000);
  return OK;
}

int nvmlDeviceGetHandleByPciBusId_v2(void) { return NVML_NOT_SUPPORTED; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
  snprintf(text, size, "570.86.10");
  return OK;
}
