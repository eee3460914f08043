package store

import "math/bits"

// diskBlock is the unit in which most file systems give space to a file.
const diskBlock = 4 << 10

// slot is a part of a file.
type slot struct {
	offset int64
	size   int
}

// space hands out the parts of a sparse file. A slot that is given back serves the next body of about its size, and a
// block that no slot uses is returned to the file system. So the file follows the live data, and no body ever moves.
type space struct {
	// punch returns blocks to the file system.
	punch func(offset, size int64) error
	end   int64
	// free holds offsets by size class.
	free map[int][]int64
	// users counts the slots in each block. A block that could not be returned counts one more, for good.
	users []uint8
	// used is the size of the blocks that have users.
	used int64
}

// sizeClass rounds a size up by at most an eighth.
func sizeClass(size int) int {
	step := max(64, 1<<bits.Len(uint(size))/16)
	return (size + step - 1) / step * step
}

func (s slot) blocks() (first, last int64) {
	return s.offset / diskBlock, (s.offset + int64(s.size) - 1) / diskBlock
}

// take returns false if the slot would take the file past a limit.
func (s *space) take(size int, limit int64) (slot, bool) {
	class := sizeClass(size)
	at, free := slot{s.end, size}, s.free[class]
	if len(free) > 0 {
		at.offset = free[len(free)-1]
	}
	first, last := at.blocks()
	for int64(len(s.users)) <= last {
		s.users = append(s.users, 0)
	}
	used := s.used
	for _, users := range s.users[first : last+1] {
		if users == 0 {
			used += diskBlock
		}
	}
	if used > limit {
		return slot{}, false
	}
	for block := first; block <= last; block++ {
		s.users[block]++
	}
	if s.used = used; len(free) > 0 {
		s.free[class] = free[:len(free)-1]
	} else {
		s.end += int64(class)
	}
	return at, true
}

func (s *space) give(at slot) {
	if s.free == nil {
		s.free = map[int][]int64{}
	}
	class := sizeClass(at.size)
	s.free[class] = append(s.free[class], at.offset)

	// The blocks that fall empty are next to each other, because only the first and the last can be shared.
	first, last := at.blocks()
	var from, empty int64
	for block := last; block >= first; block-- {
		if s.users[block]--; s.users[block] == 0 {
			from, empty = block, empty+1
		}
	}
	if empty == 0 || s.punch(from*diskBlock, empty*diskBlock) == nil {
		s.used -= empty * diskBlock
		return
	}
	for block := from; block < from+empty; block++ {
		s.users[block]++
	}
}
