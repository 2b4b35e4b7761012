/* Takes libcuda's place. cuda-python asks this one function for all the others, and mock_driver.py answers. */

void *(*sassdiff_find)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
  *function = sassdiff_find(name);
  if (status) *status = 0;
  return 0;
}
