// A Vulkan layer that makes one call of the driver fail when a test asks it to.
// It declares the little that it needs of Vulkan, so that it builds with no headers.

#include <stdint.h>
#include <string.h>

typedef void *(*Lookup)(void *handle, const char *name);
typedef struct Link { struct Link *next; Lookup instance, device; } Link;
typedef struct Chained { int type; struct Chained *next; int function; Link *link; } Chained;
enum { INSTANCE_LINKS = 47, DEVICE_LINKS = 48, OUT_OF_MEMORY = -2, DEVICE_LOST = -4 };

// The test's switches.
int submits_fail, waits_fail, allocations_fail;

static Lookup next_instance, next_device;
static int (*next_submit)(void *, uint32_t, void *, void *);
static int (*next_wait)(void *, uint32_t, void *, uint32_t, uint64_t);
static int (*next_status)(void *, void *);
static int (*next_allocate)(void *, void *, void *, void *);

// Take this layer's link from the loader's chain.
static Link *take_link(Chained *info, int type) {
  while (info->type != type || info->function != 0) info = info->next;
  Link *link = info->link;
  info->link = link->next;
  return link;
}

static int create_instance(Chained *info, void *allocator, void *out) {
  next_instance = take_link(info, INSTANCE_LINKS)->instance;
  int (*create)(void *, void *, void *) = next_instance(0, "vkCreateInstance");
  return create(info, allocator, out);
}

static int create_device(void *physical, Chained *info, void *allocator, void **out) {
  Link *link = take_link(info, DEVICE_LINKS);
  int (*create)(void *, void *, void *, void *) = link->instance(0, "vkCreateDevice");
  int result = create(physical, info, allocator, out);
  if (result) return result;
  next_device = link->device;
  next_submit = next_device(*out, "vkQueueSubmit");
  next_wait = next_device(*out, "vkWaitForFences");
  next_status = next_device(*out, "vkGetFenceStatus");
  next_allocate = next_device(*out, "vkAllocateMemory");
  return 0;
}

static int submit(void *queue, uint32_t count, void *work, void *fence) {
  return submits_fail ? DEVICE_LOST : next_submit(queue, count, work, fence);
}

// The driver is not really lost, so its work ends before its memory is freed.
static int wait_for(void *device, uint32_t count, void *fences, uint32_t all, uint64_t time) {
  int result = next_wait(device, count, fences, all, waits_fail ? UINT64_MAX : time);
  return waits_fail ? DEVICE_LOST : result;
}

static int status(void *device, void *fence) {
  return waits_fail ? wait_for(device, 1, &fence, 1, 0) : next_status(device, fence);
}

static int allocate(void *device, void *info, void *allocator, void *out) {
  return allocations_fail ? OUT_OF_MEMORY : next_allocate(device, info, allocator, out);
}

void *device_function(void *device, const char *name) {
  if (!strcmp(name, "vkGetDeviceProcAddr")) return device_function;
  if (!strcmp(name, "vkQueueSubmit")) return submit;
  if (!strcmp(name, "vkWaitForFences")) return wait_for;
  if (!strcmp(name, "vkGetFenceStatus")) return status;
  if (!strcmp(name, "vkAllocateMemory")) return allocate;
  return next_device(device, name);
}

void *instance_function(void *instance, const char *name) {
  if (!strcmp(name, "vkGetInstanceProcAddr")) return instance_function;
  if (!strcmp(name, "vkCreateInstance")) return create_instance;
  if (!strcmp(name, "vkCreateDevice")) return create_device;
  return next_instance ? next_instance(instance, name) : 0;
}
