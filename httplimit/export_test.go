package httplimit

// BytesReadAhead is the memory that the process has given to bodies that are read ahead.
func BytesReadAhead() int {
	memory.mu.Lock()
	defer memory.mu.Unlock()
	return memory.total * chunkSize
}
